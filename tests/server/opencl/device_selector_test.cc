#include "server/opencl/device_selector.h"

#include "tests/support/status_matchers.h"

namespace clserve {
namespace {

const std::vector<DeviceKind> kMachine = {{"pocl", "cpu"},   {"nvidia", "gpu"},
                                          {"nvidia", "gpu"}, {"intel", "cpu"},
                                          {"intel", "gpu"},  {"opencl", "accelerator"}};

TEST(DeviceSelectorTest, SelectsAndPrintsAFormThatParsesBack) {
  const std::vector<std::pair<std::string, std::vector<size_t>>> cases = {
      {"*", {0, 1, 2, 3, 4, 5}},
      {"opencl", {0, 1, 2, 3, 4, 5}},
      {"gpu", {1, 2, 4}},
      {"gpu:0", {1}},
      {"gpu:2", {4}},
      {"3", {3}},
      {"::3", {3}},
      {"*:cpu:*", {0, 3}},
      {"cuda:1", {2}},
      {"level_zero:gpu:0", {4}},
      {"host", {0}},
      {"hip", {}},
      {"acc", {5}},
      {"gpu:3", {}},
      {" NVIDIA : Gpu , cpu:1 ", {1, 2, 3}},
      {"gpu:0,cuda:0,0", {0, 1}}};
  for (const auto& [text, expected] : cases) {
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(const DeviceSelector selector, DeviceSelector::Parse(text));
    EXPECT_EQ(selector.Select(kMachine), expected);
    EXPECT_EQ(DeviceSelector::Parse(selector.ToString()).value(), selector);
  }
}

TEST(DeviceSelectorTest, TheLongestSelectorParsesBack) {
  std::string text = "acc:4294967295";
  for (int entries = 1; entries < 64; ++entries) text += ",acc:4294967295";
  ASSERT_OK_AND_ASSIGN(const DeviceSelector selector, DeviceSelector::Parse(text));
  EXPECT_EQ(DeviceSelector::Parse(selector.ToString()).value(), selector);
  EXPECT_TRUE(FailsWith(DeviceSelector::Parse(text + ",0"), absl::StatusCode::kInvalidArgument,
                        "at most 64"));
}

TEST(DeviceSelectorTest, NamesEachDeviceAlone) {
  for (size_t position = 0; position < kMachine.size(); ++position) {
    const std::string name = DeviceSelector::Naming(kMachine, position).ToString();
    EXPECT_EQ(DeviceSelector::Parse(name).value().Select(kMachine), std::vector{position}) << name;
  }
}

TEST(DeviceSelectorTest, RefusesMalformedSelectors) {
  for (const char* text : {"", "gpu,", "fpga", "gpu:nvidia", "0:gpu", "gpu:cpu", "gpu:-1", "gpu:+1",
                           "gpu:1x", "gpu:0:0", "*:*:*:*", "gpu:99999999999"}) {
    EXPECT_TRUE(
        FailsWith(DeviceSelector::Parse(text), absl::StatusCode::kInvalidArgument, "malformed"))
        << text;
  }
}

}  // namespace
}  // namespace clserve
