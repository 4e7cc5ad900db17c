#include "common/tensor.h"

#include <cmath>

#include "tests/support/status_matchers.h"

namespace clserve {
namespace {

double HalfValue(int bits) {
  Half half;
  half.bits = static_cast<uint16_t>(bits);
  return static_cast<double>(half);
}

TEST(Half, HasTheValuesOfBinary16) {
  EXPECT_EQ(HalfValue(0x0001), 0x1p-24);
  EXPECT_EQ(HalfValue(0x03ff), 1023 * 0x1p-24);
  EXPECT_EQ(HalfValue(0x0400), 0x1p-14);
  EXPECT_EQ(HalfValue(0x3c00), 1);
  EXPECT_EQ(HalfValue(0xc100), -2.5);
  EXPECT_EQ(HalfValue(0x7bff), 65504);
  EXPECT_EQ(HalfValue(0xfc00), -INFINITY);
  EXPECT_TRUE(std::isnan(HalfValue(0x7c01)));
}

TEST(Half, RoundsToNearestEvenBetweenEveryPairOfNeighbours) {
  for (int bits = 0; bits < 0x7bff; ++bits) {
    const double middle = (HalfValue(bits) + HalfValue(bits + 1)) / 2;
    ASSERT_EQ(Half(HalfValue(bits)).bits, bits);
    ASSERT_EQ(Half(-HalfValue(bits)).bits, bits | 0x8000);
    ASSERT_EQ(Half(std::nextafter(middle, 0)).bits, bits);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
}

TEST(Half, OverflowsToInfinityAndKeepsNan) {
  EXPECT_EQ(Half(65519.99).bits, 0x7bff);
  EXPECT_EQ(Half(65520).bits, 0x7c00);
  EXPECT_EQ(Half(-1e300).bits, 0xfc00);
  EXPECT_TRUE(std::isnan(static_cast<double>(Half(NAN))));
}

TEST(TensorSpec, AcceptsScalarsEmptyAxesAndFixedPoint) {
  const TensorSpec specs[] = {
      {DataType::kFloat64, {}},
      {DataType::kUint8, {3, 0}},
      {DataType::kUint8, Shape(kMaxRank, 2)},
      {DataType::kUint8, {(int64_t{1} << 56) - 1}},
      {DataType::kInt8, {1}, 6},
      {DataType::kInt16, {1}, 14},
  };
  for (const TensorSpec& spec : specs) EXPECT_OK(spec.Validate("a"));
}

TEST(TensorSpec, RefusalsNameTheField) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  const std::pair<TensorSpec, std::string> cases[] = {
      {{DataType::kUint8, Shape(kMaxRank + 1, 1)}, "a.shape has 9 axes"},
      {{DataType::kUint8, {2, -1}}, "a.shape is [2, -1]"},
      {{DataType::kUint8, {kHuge, kHuge}}, "overflows"},
      {{DataType::kUint8, {0, kHuge, kHuge}}, "overflows"},
      {{DataType::kFloat64, {int64_t{1} << 53}}, "overflows"},
      {{DataType::kInt8, {1}, 7}, "a.fraction_bits is 7"},
      {{DataType::kInt16, {1}, 15}, "a.fraction_bits is 15"},
      {{DataType::kInt16, {1}, -1}, "a.fraction_bits is -1"},
      {{DataType::kUint8, {1}, 1}, "a.fraction_bits is 1 for uint8"},
  };
  for (const auto& [spec, message] : cases) {
    EXPECT_TRUE(FailsWith(spec.Validate("a"), absl::StatusCode::kInvalidArgument, message));
  }
}

}  // namespace
}  // namespace clserve
