#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "reference/arithmetic.h"
#include "reference/slice.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

using enum DataType;
using enum Overflow;
using enum Rounding;

constexpr DataType kIntegers[] = {kUint8, kInt8, kUint16, kInt16, kInt32};
constexpr Rounding kRoundings[] = {kToNearestEven, kToNearestUp, kToZero};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Types {
  DataType a;
  DataType b;
  std::optional<DataType> output;
  int fraction_bits = 0;
  // Whether each integer of up to 16 bits gets a random zero point.
  bool has_zeros = false;
};

// As many random bits as a float64 or a float32 has, or only two, at a random size from 2^lowest to
// 2^highest.
double RandomScale(Random& random, int lowest, int highest) {
  const int bits = std::array{53, 24, 2}[RandomInt(random, 0, 2)];
  return std::ldexp(RandomInt(random, int64_t{1} << (bits - 1), (int64_t{1} << bits) - 1),
                    static_cast<int>(RandomInt(random, lowest, highest)) - bits);
}

// A fraction with a numerator and a denominator of any length, or the float64 next to one, which
// puts many results just beside a tie or a whole number.
double RandomFraction(Random& random, int numerator_bits) {
  const auto of_bits = [&](int most) {
    return static_cast<double>(RandomInt(random, 1, int64_t{1} << RandomInt(random, 1, most)));
  };
  const double numerator = of_bits(numerator_bits);
  const double fraction = numerator / of_bits(16);
  const int64_t side = RandomInt(random, 0, 5);
  return side > 1 ? fraction : std::nextafter(fraction, side == 0 ? 0 : kInfinity);
}

class MultiplyTest : public testing::TestWithParam<KernelVariant> {
 protected:
  const Client& client() const { return SharedClient(GetParam()); }

  void ExpectAsReference(const Tensor& a, const Tensor& b, const MultiplyOptions& options) {
    SCOPED_TRACE(testing::Message()
                 << a.spec.ToString() << " x " << b.spec.ToString() << ", scale " << std::hexfloat
                 << options.scale << ", rounding " << static_cast<int>(options.rounding)
                 << ", overflow " << static_cast<int>(options.overflow) << ", zeros "
                 << options.a_zero << " " << options.b_zero << " " << options.output_zero);
    ASSERT_OK_AND_ASSIGN(const TensorResult result, client().Multiply(a, b, options));
    EXPECT_TRUE(SameTensor(result.output.tensor(), reference::Multiply(a, b, options)));
  }

  // At each scale, with every rounding.
  void CheckArithmetic(Types types, Overflow overflow, const std::vector<double>& scales) {
    const Tensor a = RandomAwkward(random_, {types.a, {1009}, types.fraction_bits});
    const Tensor b = RandomAwkward(random_, {types.b, {1009}, types.fraction_bits});
    for (const double scale : scales) {
      for (const Rounding rounding : kRoundings) {
        MultiplyOptions options{scale, overflow, rounding, types.output};
        if (types.has_zeros) {
          options.a_zero = RandomZero(types.a);
          options.b_zero = RandomZero(types.b);
          options.output_zero = RandomZero(types.output.value());
        }
        ExpectAsReference(a, b, options);
      }
    }
  }

  int32_t RandomZero(DataType type) {
    if (IsFloat(type) || SizeOf(type) > 2) return 0;
    return static_cast<int32_t>(RandomAwkward(random_, {type}).At(0));
  }

  // The usual scales and random ones, up to 2^highest.
  std::vector<double> Scales(int highest) {
    std::vector<double> scales = {0,          1,           0.5,         0.04,  1.0 / 255,
                                  1.0F / 255, 1.0 / 65535, 1.0 / 65537, 65537, 0x1p-15,
                                  0x1p-31,    0x1p-63,     0x1p-149};
    for (int i = 0; i < 24; ++i) scales.push_back(RandomFraction(random_, i < 18 ? 8 : 50));
    for (int i = 0; i < 12; ++i) scales.push_back(RandomScale(random_, -12, std::min(highest, 3)));
    for (int i = 0; i < 20; ++i) scales.push_back(RandomScale(random_, -66, std::min(highest, 40)));
    scales.push_back(RandomScale(random_, highest, highest));
    return scales;
  }

  void CheckShapes(Types types, const Shape& a, const Shape& b) {
    ExpectAsReference(RandomBits(random_, {types.a, a}), RandomBits(random_, {types.b, b}),
                      {.overflow = kWrap, .output_dtype = types.output});
  }

  // The product of two single elements, repeated to fill `length`.
  template <typename T>
  std::vector<T> ProductOf(T a, T b, const MultiplyOptions& options, int64_t length = 1) {
    const auto result = client().Multiply(Tensor::Of({length}, std::vector<T>(length, a)),
                                          Tensor::Of({length}, std::vector<T>(length, b)), options);
    EXPECT_OK(result);
    return result.ok() ? ValuesOf<T>(result->output.tensor()) : std::vector<T>();
  }

  Random random_{2};
};

TEST_P(MultiplyTest, SaturatesAtEveryLength) {
  for (int length = 1; length <= 70; ++length) {
    EXPECT_EQ(ProductOf<uint16_t>(60000, 60000, {}, length), std::vector<uint16_t>(length, 65535));
  }
}

TEST_P(MultiplyTest, RoundsNegativeProducts) {
  using testing::ElementsAre;
  EXPECT_THAT(ProductOf<int16_t>(-3, 1, {0.5, kSaturate, kToZero}), ElementsAre(-1));
  EXPECT_THAT(ProductOf<int16_t>(-3, 1, {0.5, kSaturate, kToNearestUp}), ElementsAre(-1));
  EXPECT_THAT(ProductOf<int16_t>(-3, 1, {0.5, kSaturate, kToNearestEven}), ElementsAre(-2));
  for (const Rounding rounding : kRoundings) {
    EXPECT_THAT(ProductOf<int16_t>(-255, 1, {1.0 / 255, kSaturate, rounding}), ElementsAre(-1));
  }
}

TEST_P(MultiplyTest, ScaleOf255thsDividesEveryPairOfBytes) {
  std::vector<uint8_t> bytes(256);
  std::iota(bytes.begin(), bytes.end(), 0);
  for (const Rounding rounding : kRoundings) {
    std::vector<uint8_t> expected;
    for (const int a : bytes) {
      for (const int b : bytes) expected.push_back((a * b + (rounding == kToZero ? 0 : 127)) / 255);
    }
    ASSERT_OK_AND_ASSIGN(const TensorResult result,
                         client().Multiply(Tensor::Of({256, 1}, bytes), Tensor::Of({256}, bytes),
                                           {1.0 / 255, kSaturate, rounding}));
    EXPECT_TRUE(SameTensor(result.output.tensor(), Tensor::Of({256, 256}, expected)));
  }
}

TEST_P(MultiplyTest, ScaleOf255thsDividesEveryUint16TimesAByte) {
  std::vector<uint16_t> words(65536);
  std::iota(words.begin(), words.end(), 0);
  std::vector<uint8_t> bytes(256);
  std::iota(bytes.begin(), bytes.end(), 0);
  for (const Rounding rounding : kRoundings) {
    ASSERT_OK_AND_ASSIGN(const TensorResult result,
                         client().Multiply(Tensor::Of({256, 1}, bytes), Tensor::Of({65536}, words),
                                           {1.0 / 255, kSaturate, rounding}));
    const uint16_t* product = result.output.tensor().As<uint16_t>().data();
    const int half = rounding == kToZero ? 0 : 127;
    int wrong = 0;
    for (int a = 0; a < 256; ++a) {
      for (int b = 0; b < 65536; ++b) wrong += *product++ != (a * b + half) / 255 ? 1 : 0;
    }
    EXPECT_EQ(wrong, 0);
  }
}

TEST_P(MultiplyTest, AScaleMeansTheFractionThatItIsNearestTo) {
  using testing::ElementsAre;
  EXPECT_THAT(ProductOf<int32_t>(1000000000, 1, {0.1}), ElementsAre(100000000));
  EXPECT_THAT(ProductOf<int32_t>(25, 1, {0.04, kSaturate, kToZero}), ElementsAre(1));
  EXPECT_THAT(ProductOf<int32_t>(10, 1, {0.7, kSaturate, kToZero}), ElementsAre(7));
  EXPECT_THAT(ProductOf<uint8_t>(5, 5, {0.1}), ElementsAre(2));
  EXPECT_THAT(ProductOf<uint8_t>(5, 5, {0.1, kSaturate, kToNearestUp}), ElementsAre(3));
  EXPECT_THAT(ProductOf<int32_t>(65535, 1, {1.0 / 65535, kSaturate, kToZero}), ElementsAre(1));
  // These are taken exactly: the first is above 0.1, and the second below 1 / 65539.
  EXPECT_THAT(ProductOf<uint8_t>(5, 5, {std::nextafter(0.1, 1)}), ElementsAre(3));
  EXPECT_THAT(ProductOf<int32_t>(65539, 1, {1.0 / 65539, kSaturate, kToZero}), ElementsAre(0));
}

// The scales have ties up to the largest product and just beyond, or products just short of a whole
// number that a float rounds up to it.
TEST_P(MultiplyTest, EveryPairOfBytesRoundsExactly) {
  std::vector<uint8_t> bytes(256);
  std::iota(bytes.begin(), bytes.end(), 0);
  Tensor column = Tensor::Of({256, 1}, bytes);
  Tensor row = Tensor::Of({256}, bytes);
  for (const DataType type : {kUint8, kInt8}) {
    column.spec.dtype = row.spec.dtype = type;
    for (const double scale :
         {0x5p-14, 0x5p-15, 0x5p-16, 0.04, 1.0 / 77, 0.7, 0.1, 1.0 / 510, 1.0 / 65534,
          std::nextafter(0.1, 1), std::nextafter(1.0 / 3, 0), std::sqrt(2e-5)}) {
      for (const Rounding rounding : kRoundings) {
        ExpectAsReference(column, row, {scale, kSaturate, rounding});
      }
    }
  }
}

TEST_P(MultiplyTest, IntegersAreExact) {
  for (const DataType type : {kInt8, kUint16, kInt16, kInt32}) {
    CheckArithmetic({type, type}, kSaturate, Scales(127));
    CheckArithmetic({type, type}, kWrap, Scales(type == kInt32 ? 60 : 6));
  }
  CheckArithmetic({kInt32, kInt32}, kSaturate, {1e300});
  CheckArithmetic({kInt32, kInt32}, kWrap, {1e300});
}

TEST_P(MultiplyTest, FixedPointIsExact) {
  for (const Types types : {Types{kInt8, kInt8, {}, 1}, Types{kInt8, kInt8, {}, 6},
                            Types{kInt16, kInt16, {}, 1}, Types{kInt16, kInt16, {}, 14}}) {
    for (const Overflow overflow : {kSaturate, kWrap}) {
      CheckArithmetic(types, overflow, {1, 1.0 / 255, 0.25, 0x1p-15});
    }
  }
}

TEST_P(MultiplyTest, FloatsRoundAfterEachStep) {
  for (const DataType type : {kFloat16, kFloat32, kFloat64}) {
    CheckArithmetic({type, type}, kWrap, {1, 0, 0.1, 1.0 / 255, 3e4, 1e-40});
  }
  CheckArithmetic({kFloat64, kFloat64}, kSaturate, {1e300, 1e-310});
}

TEST_P(MultiplyTest, GainSaturatesAndTurnsNanToZero) {
  CheckArithmetic({kInt16, kFloat32, kInt16}, kWrap, {1, 0, 0.5, 1.0 / 255, 1e30});
  CheckArithmetic({kFloat32, kInt16, kInt16}, kSaturate, {1});
}

TEST_P(MultiplyTest, AQuantisedProductIsRoundedOnce) {
  EXPECT_THAT(ProductOf<int8_t>(3, 3, {.scale = 0.25}), testing::ElementsAre(2));
  // The tie at 2.5 goes to 2 before the odd zero point is added.
  EXPECT_THAT(
      ProductOf<int8_t>(8, -3, {.scale = 0.25, .a_zero = 3, .b_zero = -5, .output_zero = 1}),
      testing::ElementsAre(3));
}

TEST_P(MultiplyTest, EveryPairOfQuantisedBytesIsExact) {
  std::vector<int8_t> bytes(256);
  std::iota(bytes.begin(), bytes.end(), -128);
  for (const auto& [a_zero, b_zero, output_zero] :
       {std::array{-128, -128, -128}, {127, -128, 127}, {3, -7, 11}}) {
    for (const double scale : {0.25, 1.0 / 255, 0.02F * 0.05F / 0.1F * 1.0}) {
      ExpectAsReference(
          Tensor::Of({256, 1}, bytes), Tensor::Of({256}, bytes),
          {.scale = scale, .a_zero = a_zero, .b_zero = b_zero, .output_zero = output_zero});
    }
  }
}

TEST_P(MultiplyTest, ZeroPointsOfWordsAndBesideFloats) {
  CheckArithmetic({kUint16, kUint16, kUint8, 0, true}, kSaturate, {1, 0x1p-24, 1.0 / 65535});
  CheckArithmetic({kInt16, kUint8, kInt16, 0, true}, kWrap, {1, 0.5});
  CheckArithmetic({kFloat32, kUint8, kInt8, 0, true}, kSaturate, {0.5});
}

TEST_P(MultiplyTest, NarrowerOutputs) {
  CheckArithmetic({kUint16, kUint16, kUint8}, kSaturate, {1, 1.0 / 257, 0x1p-24});
  CheckArithmetic({kUint16, kFloat32, kUint8}, kSaturate, {1, 1.0 / 257});
  CheckArithmetic({kFloat32, kFloat32, kInt32}, kSaturate, {1, 1e7});
  CheckArithmetic({kFloat64, kFloat64, kFloat16}, kSaturate, {1, 1.0 / 3});
}

TEST_P(MultiplyTest, Float64ToFloat16IsRoundedOnce) {
  // Each is beside a tie of float16, too near for float32 to tell.
  const Tensor near = Tensor::Of<double>({2}, {1 + 0x1p-11 + 0x1p-40, 1 + 0x3p-11 - 0x1p-40});
  ASSERT_OK_AND_ASSIGN(
      const TensorResult result,
      client().Multiply(near, Tensor::Of<double>({2}, {1, 1}), {.output_dtype = kFloat16}));
  EXPECT_EQ(result.output.tensor().At(0), 1 + 0x1p-10);
  EXPECT_EQ(result.output.tensor().At(1), 1 + 0x1p-10);
}

TEST_P(MultiplyTest, LayoutOfIntegersWithFloat64) {
  CheckArithmetic({kUint8, kFloat64, kUint8}, kSaturate, {0.1});
  CheckArithmetic({kFloat64, kUint64}, kSaturate, {1});
  CheckShapes({kUint16, kUint16, kUint8}, {5, 7, 1}, {1, 3});
}

TEST_P(MultiplyTest, ShapesThatAclAccepts) {
  CheckShapes({kUint8, kUint8, kInt16}, {2, 13, 32}, {2, 13, 32});
  CheckShapes({kUint8, kUint8, kUint8}, {2, 13, 32}, {2, 13, 32});
  CheckShapes({kUint8, kUint8, kUint8}, {2, 13, 27}, {2, 13, 27});
}

TEST_P(MultiplyTest, ManyGroups) {
  const Shape frames = {73, 21, 250, 3};
  for (const Shape& other :
       {frames, Shape{}, {3}, {21, 250, 1}, {73, 21, 250, 1}, {73, 1, 1, 3}, {73, 1, 250, 3}}) {
    CheckShapes({kUint8, kUint8}, frames, other);
  }
}

TEST_P(MultiplyTest, LargerThanACache) { CheckShapes({kFloat64, kFloat64}, {1301, 821}, {821}); }

TEST_P(MultiplyTest, LayoutOfEmptyAndSingleResults) {
  CheckShapes({kUint8, kUint8}, {}, {});
  CheckShapes({kUint8, kUint8}, {1, 1}, {});
  CheckShapes({kUint8, kUint8}, {0}, {});
  CheckShapes({kUint8, kUint8}, {3, 1, 1}, {0, 5});
}

TEST_P(MultiplyTest, LayoutOfTheRuleForEachMethod) {
  CheckArithmetic({kUint8, kUint8}, kSaturate, {0.1});
  CheckArithmetic({kInt32, kInt32}, kSaturate, {0.1});
  CheckArithmetic({kInt32, kInt32}, kWrap, {0.1, std::sqrt(1e-25)});
}

TEST_P(MultiplyTest, LayoutAroundTheSizesOfPacketsAndGroups) {
  for (const int64_t size : {15, 16, 17, 1919, 1920, 1921, 8191, 8192, 8193}) {
    CheckShapes({kUint8, kUint8}, {size}, {size});
    CheckShapes({kUint8, kUint8}, {2, size}, {size});
    CheckShapes({kUint8, kUint8}, {2, size}, {2, 1});
  }
}

TEST_P(MultiplyTest, LayoutOfRandomBroadcasts) {
  for (int round = 0; round < 120; ++round) {
    const Shape shape = RandomShape(random_, 5000);
    const Shape other = RandomBroadcast(random_, shape);
    CheckShapes({kUint8, kUint8}, RandomBroadcast(random_, shape), other);
    if (round % 4 == 0) CheckShapes({kInt16, kFloat32}, other, shape);
    if (round % 4 == 1) CheckShapes({kFloat64, kFloat64}, shape, other);
  }
}

using MultiplyLongTest = MultiplyTest;

TEST_P(MultiplyLongTest, EveryIntegerPairAndOutput) {
  const auto holds = [](DataType wide, DataType narrow) {
    return wide == narrow || (SizeOf(wide) > SizeOf(narrow) && IsSigned(wide) >= IsSigned(narrow));
  };
  for (const DataType a : kIntegers) {
    for (const DataType b : kIntegers) {
      CheckArithmetic({a, b}, kSaturate, {1});
      for (const DataType output : kIntegers) {
        if (!holds(output, a) || !holds(output, b)) continue;
        CheckArithmetic({a, b, output}, kSaturate, Scales(127));
        CheckArithmetic({a, b, output}, kWrap, Scales(127));
      }
    }
  }
}

TEST_P(MultiplyLongTest, ZeroPointsAndNarrowerOutputs) {
  for (Types types : {Types{kUint8, kUint8, kUint8}, Types{kInt8, kUint16, kInt8},
                      Types{kUint16, kUint16, kUint16}, Types{kInt16, kInt16, kUint8},
                      Types{kInt16, kUint16, kInt32}, Types{kInt32, kUint8, kInt16},
                      Types{kInt32, kInt32, kInt8}}) {
    for (const bool has_zeros : {false, true}) {
      types.has_zeros = has_zeros;
      CheckArithmetic(types, kSaturate, Scales(127));
      CheckArithmetic(types, kWrap, Scales(127));
    }
  }
}

TEST_P(MultiplyLongTest, EveryOutputOfFloats) {
  for (const DataType working : {kFloat16, kFloat32, kFloat64}) {
    for (const DataType output : {kUint8, kInt16, kInt32, kFloat16, kFloat32}) {
      if (output <= working) CheckArithmetic({working, working, output}, kSaturate, {1, 0.1, 1e6});
    }
  }
  for (const DataType integer : kAllDataTypes) {
    if (!IsFloat(integer)) CheckArithmetic({integer, kFloat64, kInt16, 0, true}, kWrap, {1, 0.1});
  }
}

TEST_P(MultiplyLongTest, ManyFractions) {
  for (const Types types : {Types{kUint8, kUint8}, Types{kInt8, kInt8}, Types{kUint8, kUint16},
                            Types{kInt16, kInt16}, Types{kInt32, kInt32}}) {
    std::vector<double> scales(200);
    for (double& scale : scales) scale = RandomFraction(random_, 12);
    CheckArithmetic(types, kSaturate, scales);
    CheckArithmetic(types, kWrap, scales);
  }
}

TEST_P(MultiplyLongTest, EveryGain) {
  for (const DataType pixel : {kUint8, kInt8, kUint16, kInt16}) {
    CheckArithmetic({pixel, kFloat32}, kSaturate, Scales(127));
    CheckArithmetic({kFloat32, pixel, pixel}, kSaturate, Scales(127));
  }
}

TEST_P(MultiplyLongTest, BroadcastsOfEveryWidth) {
  for (const Types types :
       {Types{kInt8, kInt8, kInt16}, Types{kUint8, kInt32}, Types{kUint16, kUint16},
        Types{kFloat16, kFloat16}, Types{kUint8, kFloat32, kUint8}, Types{kUint16, kUint16, kUint8},
        Types{kUint16, kFloat64, kUint8}, Types{kFloat64, kFloat64}}) {
    for (int round = 0; round < 100; ++round) {
      const Shape shape = RandomShape(random_, 200000);
      CheckShapes(types, RandomBroadcast(random_, shape), RandomBroadcast(random_, shape));
    }
  }
}

TEST_P(MultiplyLongTest, MoreThanTwoToThe32Elements) {
  // A shared server would keep these gigabytes in its pool.
  ServerOptions server_options = TestOptions();
  server_options.device = GetParam().device;
  const TestServer server(server_options);
  const Tensor column = RandomBits(random_, {kUint8, {70001, 1}});
  const Tensor row = RandomBits(random_, {kUint8, {65537}});
  const MultiplyOptions options = {.scale = 1.0 / 255};
  ASSERT_OK_AND_ASSIGN(const TensorResult outer,
                       server.client().Multiply(column, row, options, {.keep = true}));
  ASSERT_OK_AND_ASSIGN(
      const TensorResult again,
      server.client().Multiply(outer.output.remote(), row, options, {.keep = true}));
  // The first and last rows, and those around 2^31 and 2^32 elements.
  for (const int64_t first : {0, 32766, 65534, 69998}) {
    const SliceOptions rows = {.begin = {first}, .end = {first + 3}};
    const Tensor once = reference::Multiply(reference::Slice(column, rows), row, options);
    ASSERT_OK_AND_ASSIGN(const TensorResult actual,
                         server.client().Slice(again.output.remote(), rows));
    EXPECT_TRUE(SameTensor(actual.output.tensor(), reference::Multiply(once, row, options)));
  }
}

INSTANTIATE_TEST_SUITE_P(, MultiplyTest, testing::ValuesIn(KernelVariants()));
INSTANTIATE_TEST_SUITE_P(, MultiplyLongTest, testing::ValuesIn(KernelVariants()));

TEST(MultiplyRefusalTest, NamesTheFieldAndItsValue) {
  const Shape shape = {2, 13, 32};
  const TensorSpec bytes = {kUint8, shape};
  const TensorSpec fixed = {kInt8, shape, 2};
  const TensorSpec floats = {kFloat32, shape};
  const int64_t huge = int64_t{1} << 32;
  const struct {
    TensorSpec a;
    TensorSpec b;
    MultiplyOptions options;
    const char* message;
  } refusals[] = {
      // The table of Arm Compute Library.
      {bytes, bytes, {.scale = -1}, "scale is -1"},
      {bytes, {kInt16, shape}, {.output_dtype = kUint8}, "output_dtype is uint8"},
      {floats, {kFloat32, {2, 11, 48}}, {}, "b.shape is [2, 11, 48]"},
      {fixed, {kInt16, shape, 2}, {}, "same dtype and fraction_bits"},
      {fixed, {kInt8, shape, 3}, {}, "same dtype and fraction_bits"},
      {fixed, fixed, {.scale = 3}, "scale is 3"},

      {bytes, bytes, {.scale = kInfinity}, "scale is inf"},
      {floats, floats, {.scale = std::nan("")}, "scale is nan"},
      {floats, floats, {.scale = 1e39}, "must fit a float32"},
      {fixed, fixed, {.scale = 0}, "scale is 0"},
      {fixed, fixed, {.scale = 2}, "scale is 2"},
      {fixed, fixed, {.scale = 0x1p-16}, "n from 0 to 15"},
      {fixed, fixed, {.output_dtype = kInt16}, "may give int8"},
      {{kInt8, shape}, fixed, {}, "same dtype and fraction_bits"},
      {fixed, floats, {}, "same dtype and fraction_bits"},
      {{kUint32, shape}, bytes, {}, "a.dtype is uint32"},
      {bytes, {kInt64, shape}, {}, "b.dtype is int64"},
      {bytes,
       bytes,
       {.output_dtype = kInt64},
       "may give uint8 or uint16 or int16 or int32 or int8"},
      {bytes, bytes, {.output_dtype = kFloat32}, "output_dtype is float32"},
      {{kUint16, shape}, {kInt8, shape}, {.output_dtype = kUint32}, "may give int32"},
      {floats, floats, {.output_dtype = kFloat64}, "may give float32"},
      {floats, {kFloat64, shape}, {}, "b.dtype is float64"},
      {floats, {kFloat16, shape}, {}, "b.dtype is float16"},
      {{kInt32, shape}, floats, {}, "a.dtype is int32"},
      {bytes, {kFloat16, shape}, {}, "b.dtype is float16"},
      {bytes, floats, {.output_dtype = kFloat64}, "may give float32 or float16 or uint8"},
      {bytes, bytes, {.a_zero = -1}, "a_zero is -1; for uint8 it must be from 0 to 255"},
      {bytes, floats, {.b_zero = 1}, "b_zero is 1 for float32"},
      {fixed, fixed, {.a_zero = 1}, "a_zero is 1 for fixed point"},
      {bytes, bytes, {.output_dtype = kInt8, .output_zero = 128}, "output_zero is 128"},
      {bytes, bytes, {.output_dtype = kInt32, .output_zero = 1}, "output_zero is 1 for int32"},
      {{kUint8, {0}}, {kUint8, {2}}, {}, "a.shape is [0]"},
      {{kUint8, {0, huge, 1}}, {kUint8, {0, 1, huge}}, {}, "product.shape"},
  };
  Random random;
  for (const auto& [a, b, options, message] : refusals) {
    EXPECT_TRUE(
        FailsWith(SharedClient().Multiply(RandomBits(random, a), RandomBits(random, b), options),
                  absl::StatusCode::kInvalidArgument, message));
  }
}

}  // namespace
}  // namespace clserve
