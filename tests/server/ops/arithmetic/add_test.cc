#include "reference/arithmetic.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

using enum DataType;
using testing::ElementsAre;

class AddTest : public testing::TestWithParam<KernelVariant> {
 protected:
  const Client& client() const { return SharedClient(GetParam()); }

  // The sum, and the difference both ways round, with each overflow.
  void Check(const TensorSpec& a_spec, const TensorSpec& b_spec,
             std::optional<DataType> output = {}) {
    SCOPED_TRACE(absl::StrCat(a_spec.ToString(), " with ", b_spec.ToString(), " to ",
                              output ? NameOf(*output) : "the default"));
    const Tensor a = RandomAwkward(random_, a_spec);
    const Tensor b = RandomAwkward(random_, b_spec);
    for (const Overflow overflow : {Overflow::kSaturate, Overflow::kWrap}) {
      const AddOptions options{overflow, output};
      ASSERT_OK_AND_ASSIGN(const TensorResult sum, client().Add(a, b, options));
      EXPECT_TRUE(SameTensor(sum.output.tensor(), reference::Add(a, b, options)));
      for (const auto& [x, y] : {std::pair(a, b), std::pair(b, a)}) {
        ASSERT_OK_AND_ASSIGN(const TensorResult difference, client().Subtract(x, y, options));
        EXPECT_TRUE(SameTensor(difference.output.tensor(), reference::Subtract(x, y, options)));
      }
    }
  }

  Random random_{3};
};

TEST_P(AddTest, ADarkFrameSaturatesAtZero) {
  ASSERT_OK_AND_ASSIGN(
      const TensorResult result,
      client().Subtract(Tensor::Of<uint16_t>({2}, {5, 100}), Tensor::Of<uint16_t>({2}, {10, 10})));
  EXPECT_THAT(ValuesOf<uint16_t>(result.output.tensor()), ElementsAre(0, 90));
}

TEST_P(AddTest, IntegersAndFloats) {
  Check({kInt32, {1009}}, {kInt32, {1009}});
  Check({kUint8, {1009}}, {kInt16, {1009}}, kUint8);
  Check({kFloat16, {1009}}, {kFloat16, {1009}});
  Check({kUint16, {1009}}, {kFloat64, {1009}}, kInt16);
}

TEST_P(AddTest, LayoutOfRandomBroadcasts) {
  for (int round = 0; round < 12; ++round) {
    const Shape shape = RandomShape(random_, 3000);
    Check({kUint8, shape}, {kUint8, RandomBroadcast(random_, shape)});
  }
}

using AddLongTest = AddTest;

TEST_P(AddLongTest, EveryKindOfPair) {
  const Shape shape = {1009};
  for (const DataType a : {kUint8, kInt8, kUint16, kInt16, kInt32}) {
    for (const DataType b : {kInt8, kUint16, kInt32, kFloat64}) Check({a, shape}, {b, shape});
    Check({a, shape}, {kInt16, shape}, kInt8);
    Check({kFloat32, shape}, {kFloat32, shape}, a);
  }
  Check({kInt64, shape}, {kFloat64, shape}, kFloat32);
  Check({kInt16, shape}, {kFloat32, shape}, kFloat16);
  Check({kInt8, shape, 3}, {kInt8, shape, 3});
}

INSTANTIATE_TEST_SUITE_P(, AddTest, testing::ValuesIn(KernelVariants()));
INSTANTIATE_TEST_SUITE_P(, AddLongTest, testing::ValuesIn(KernelVariants()));

TEST(AddRefusalTest, HasTheRulesOfAProduct) {
  const Tensor two = Tensor::Of<float>({2}, {1, 2});
  EXPECT_TRUE(FailsWith(SharedClient().Add(two, Tensor::Of<float>({3}, {1, 2, 3})),
                        absl::StatusCode::kInvalidArgument, "b.shape is [3]"));
  EXPECT_TRUE(FailsWith(SharedClient().Subtract(two, Tensor::Of<int64_t>({}, {1})),
                        absl::StatusCode::kInvalidArgument, "b.dtype is int64"));
}

}  // namespace
}  // namespace clserve
