// Which devices are used, what is tried on them, and when one counts as hung.
#include "server/opencl/hang_detector.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/support/status_matchers.h"

namespace clserve {
namespace {

using testing::HasSubstr;

TEST(DiscoveryTest, NamesWhatKeepsAGpuFromGivingExactResults) {
  const auto defect_with = [](auto member, auto value) {
    DeviceAbilities gpu{.language_version = "OpenCL C 1.2 ",
                        .extensions = "cl_khr_fp64 cl_khr_int64_base_atomics",
                        .has_compiler = true,
                        .has_subnormals = true,
                        .rounds_roots_correctly = true};
    gpu.*member = value;
    return FindDefect(gpu);
  };
  EXPECT_EQ(defect_with(&DeviceAbilities::language_version, "OpenCL C 2.0"), "");
  EXPECT_THAT(defect_with(&DeviceAbilities::language_version, "OpenCL C 1.1 "), HasSubstr("1.1"));
  EXPECT_THAT(defect_with(&DeviceAbilities::extensions, "cl_khr_fp64"), HasSubstr("atomics"));
  EXPECT_THAT(defect_with(&DeviceAbilities::has_compiler, false), HasSubstr("compiler"));
  EXPECT_THAT(defect_with(&DeviceAbilities::has_subnormals, false), HasSubstr("subnormal"));
  EXPECT_THAT(defect_with(&DeviceAbilities::rounds_roots_correctly, false), HasSubstr("root"));
}

TEST(DiscoveryTest, SkipsAGpuWithADefectAndRefusesOnlyIfNoneIsLeft) {
  std::vector<FoundDevice> found = {
      {.id = "intel:gpu:0", .kind = {"intel", "gpu"}, .defect = "lacks cl_khr_fp64"},
      {.id = "pocl:cpu:0", .kind = {"pocl", "cpu"}},
      {.id = "intel:gpu:1", .kind = {"intel", "gpu"}}};
  const auto only = [](const char* id) {
    return testing::ElementsAre(testing::Field(&FoundDevice::id, id));
  };
  EXPECT_THAT(SelectDevices("", found).value(), only("intel:gpu:1"));
  EXPECT_THAT(SelectDevices("gpu", found).value(), only("intel:gpu:1"));
  found.pop_back();
  EXPECT_THAT(SelectDevices("", found).value(), only("pocl:cpu:0"));
  EXPECT_TRUE(FailsWith(SelectDevices("gpu", found), absl::StatusCode::kInvalidArgument,
                        "which lacks cl_khr_fp64"));
}

TEST(DeviceTest, TriesLocalMemoryAndWgmma) {
  bool launches_fail = false;
  const auto fail_launch = [&](DriverCall call) {
    return launches_fail && call == DriverCall::kLaunch ? absl::InternalError("injected")
                                                        : absl::OkStatus();
  };
  const TestDevices machine(kMiB, 0, 1, {.inject_fault = fail_launch});
  EXPECT_TRUE(machine.devices[0]->PassesHopperTrial(16 * kKiB, /*with_wgmma=*/false));
  // The server gives the trial's PTX only to Hopper. It makes the compiler of PoCL 6 abort.
  if (machine.devices[0]->facts().has_warpgroups) {
    EXPECT_TRUE(machine.devices[0]->PassesHopperTrial(16 * kKiB, /*with_wgmma=*/true));
  }
  launches_fail = true;
  EXPECT_FALSE(machine.devices[0]->PassesHopperTrial(16 * kKiB, /*with_wgmma=*/false));
}

TEST(HangDetectorTest, CountsOneWaitOnlyWhileTheProcessRuns) {
  const auto at = [](int milliseconds) {
    return Clock::time_point(std::chrono::milliseconds(milliseconds));
  };
  HangDetector detector;
  EXPECT_EQ(detector.Observe(at(750), at(1000)), Duration(0.25));
  EXPECT_EQ(detector.Observe(at(750), at(1500)), Duration(0.75));
  EXPECT_EQ(detector.Observe(at(750), at(600'000)), Duration(1.25));
  EXPECT_EQ(detector.Observe(at(600'250), at(600'500)), Duration(0.25));
  EXPECT_EQ(detector.Observe(std::nullopt, at(601'000)), Duration(0));
}

}  // namespace
}  // namespace clserve
