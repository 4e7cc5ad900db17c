#include "reference/reduce.h"

#include <cmath>
#include <limits>

#include "absl/strings/str_join.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

using enum DataType;
using testing::ElementsAre;
using enum Reduction;

// Floats whose sums are exact in any order, or else awkward ones.
Tensor InputFor(Random& random, const TensorSpec& spec, Reduction reduction) {
  Tensor tensor = RandomAwkward(random, spec);
  const bool adds_in_float64 =
      (reduction == kSum && IsFloat(spec.dtype)) ||
      (reduction == kMean && (IsFloat(spec.dtype) || SizeOf(spec.dtype) == 8));
  const bool has_nan = random() % 4 == 0;
  VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) {
    for (T& element : tensor.As<T>()) {
      if (adds_in_float64 || (!has_nan && std::isnan(static_cast<double>(element)))) {
        element = static_cast<T>(
            static_cast<double>(RandomInt(random, IsSigned(spec.dtype) ? -999 : 0, 999)) / 8);
      }
    }
  });
  return tensor;
}

std::vector<int> RandomAxes(Random& random, int rank) {
  std::vector<int> axes;
  for (int axis = 0; axis < rank; ++axis) {
    if (random() % 2 == 0) axes.push_back(random() % 2 == 0 ? axis : axis - rank);
  }
  std::shuffle(axes.begin(), axes.end(), random);
  return axes;
}

class ReduceTest : public testing::TestWithParam<KernelVariant> {
 protected:
  const Client& client() const { return SharedClient(GetParam()); }

  void Check(const TensorSpec& spec, const ReduceOptions& options) {
    SCOPED_TRACE(absl::StrCat(spec.ToString(), " reduction ", static_cast<int>(options.reduction),
                              " axes ", absl::StrJoin(options.axes, ",")));
    const Tensor input = InputFor(random_, spec, options.reduction);
    ASSERT_OK_AND_ASSIGN(const TensorResult result, client().Reduce(input, options));
    EXPECT_TRUE(SameTensor(result.output.tensor(), reference::Reduce(input, options)));
  }

  template <typename T>
  double Of(Reduction reduction, std::vector<T> values) {
    const Shape shape = {std::ssize(values)};
    const auto result = client().Reduce(Tensor::Of(shape, std::move(values)), {reduction});
    EXPECT_OK(result);
    return result.ok() ? result->output.tensor().At(0) : -1;
  }

  Random random_{5};
};

TEST_P(ReduceTest, SumsDoNotLoseWhatTheInputTypeWould) {
  EXPECT_EQ(Of<float>(kSum, {0x1p24, 1}), 16777217);
  EXPECT_EQ(Of(kSum, std::vector<uint16_t>(100000, 65535)), 6553500000);
  EXPECT_EQ(Of<int64_t>(kMean, {INT64_MAX, INT64_MAX}), 0x1p63);
  ASSERT_OK_AND_ASSIGN(const TensorResult sum,
                       client().Reduce(Tensor::Of<int64_t>({2}, {int64_t{1} << 62, 1})));
  EXPECT_THAT(ValuesOf<int64_t>(sum.output.tensor()), ElementsAre((int64_t{1} << 62) + 1));
}

TEST_P(ReduceTest, NanWinsAndZeroHasASign) {
  for (const Reduction reduction : {kSum, kMin, kMax}) {
    EXPECT_TRUE(std::isnan(Of<float>(reduction, {1, NAN, -INFINITY})));
    EXPECT_TRUE(std::isnan(Of<float>(reduction, {INFINITY, -NAN, 1})));
  }
  EXPECT_TRUE(std::signbit(Of<float>(kMin, {0.0, -0.0, 0.0})));
  EXPECT_FALSE(std::signbit(Of<float>(kMax, {-0.0, 0.0, -0.0})));
  EXPECT_EQ(Of<float>(kMin, {INFINITY, INFINITY}), INFINITY);
}

TEST_P(ReduceTest, EmptyAndSingleInputs) {
  for (const Reduction reduction : {kSum, kMean}) Check({kFloat32, {3, 0}}, {reduction, {1}});
  Check({kFloat32, {3, 0}}, {kMax, {0}});
  Check({kFloat32, {}}, {kSum});
  Check({kFloat32, {5, 1}}, {kSum, {1}});
}

TEST_P(ReduceTest, LayoutAroundTheWidthsOfRows) {
  for (const int64_t size : {2, 63, 64, 511, 512, 2049, 16385}) {
    Check({kUint8, {size}}, {kSum});
    Check({kFloat32, {3, size}}, {kSum, {-1}});
    Check({kFloat32, {size, 3}}, {kMax, {0}});
  }
  Check({kUint8, {300, 48}}, {kSum, {0}});
  Check({kUint8, {3, 2064}}, {kSum, {0}});
}

// The GPU shape picks its packets, and shares rows, by the number of columns and of rows.
TEST_P(ReduceTest, LayoutOfLongAndWideSegments) {
  for (const Shape& shape :
       {Shape{1030, 144}, Shape{131, 2064}, Shape{2, 131, 129}, Shape{9, 32784}}) {
    Check({kUint8, shape}, {kSum, {-2}});
  }
  Check({kInt8, {131, 2064}}, {kMin, {0}});
  Check({kUint8, {210, 528}}, {kMax, {1}});
}

TEST_P(ReduceTest, AnyAxesOfAnyShape) {
  for (int round = 0; round < 60; ++round) {
    const Shape shape = RandomShape(random_, 40000);
    Check({round % 2 == 0 ? kFloat32 : kUint8, shape},
          {kSum, RandomAxes(random_, static_cast<int>(shape.size()))});
  }
}

TEST_P(ReduceTest, AMeanDividesTheWholeSum) {
  Check({kUint8, {7, 1000, 3}}, {kMean, {0, 2}});
  Check({kFloat32, {100, 10}}, {kMean, {1}});
}

using ReduceLongTest = ReduceTest;

TEST_P(ReduceLongTest, EveryTypeAndReduction) {
  for (const DataType type : kAllDataTypes) {
    for (const Reduction reduction : {kSum, kMean, kMin, kMax}) {
      Check({type, {2, 20000}}, {reduction, {1}});
      Check({type, {2100, 3}}, {reduction, {0}});
      Check({type, {130, 1600}}, {reduction, {0}});
    }
  }
}

TEST_P(ReduceLongTest, SeveralTiles) {
  const Tensor ones = Tensor::Of({5000, 8192}, std::vector<uint8_t>(size_t{5000} * 8192, 1));
  for (const int axis : {0, 1}) {
    ASSERT_OK_AND_ASSIGN(const TensorResult result, client().Reduce(ones, {kSum, {axis}}));
    EXPECT_EQ(ValuesOf<uint64_t>(result.output.tensor()),
              std::vector<uint64_t>(ones.spec.shape[1 - axis], ones.spec.shape[axis]));
  }
}

INSTANTIATE_TEST_SUITE_P(, ReduceTest, testing::ValuesIn(KernelVariants()));
INSTANTIATE_TEST_SUITE_P(, ReduceLongTest, testing::ValuesIn(KernelVariants()));

// The terms span so many powers of two that another order of additions would give other bits.
TEST(ReduceOrderTest, EveryDeviceAndInputTypeGivesTheSameBits) {
  Random random(6);
  const std::vector<std::pair<Shape, std::vector<int>>> cases = {
      {{100003}, {}},    {{5, 40}, {1}},     {{5, 100}, {1}},  {{5, 1001}, {1}},
      {{3, 20000}, {1}}, {{1000, 132}, {0}}, {{9000, 3}, {0}}, {{300, 4, 70}, {0, 2}}};
  for (const auto& [shape, axes] : cases) {
    SCOPED_TRACE(FormatShape(shape));
    const Tensor input = RandomNormal(random, {kFloat32, shape});
    for (float& value : input.As<float>())
      value = std::ldexp(value, -static_cast<int>(random() % 40));
    const auto floats = input.As<float>();
    const Tensor widened = Tensor::Of(shape, std::vector<double>(floats.begin(), floats.end()));
    ASSERT_OK_AND_ASSIGN(const TensorResult first, SharedClient().Reduce(widened, {kSum, axes}));
    const Tensor exact = reference::Reduce(input, {kSum, axes});
    for (int64_t i = 0; i < exact.spec.elements(); ++i) {
      EXPECT_NEAR(first.output.tensor().At(i), exact.At(i), 1e-12);
    }
    for (const KernelVariant& variant : KernelVariants()) {
      ASSERT_OK_AND_ASSIGN(const TensorResult other,
                           SharedClient(variant).Reduce(input, {kSum, axes}));
      EXPECT_TRUE(SameTensor(other.output.tensor(), first.output.tensor())) << variant.name;
    }
  }
}

TEST(ReduceRefusalTest, NamesTheFieldAndItsValue) {
  const struct {
    TensorSpec input;
    ReduceOptions options;
    const char* message;
  } refusals[] = {
      {{kUint8, {2, 3}}, {kSum, {2}}, "axes has 2"},
      {{kUint8, {2, 3}}, {kSum, {1, -1}}, "axes names axis 1 twice"},
      {{kUint8, {2, 0}}, {kMin, {1}}, "an empty axis has no least"},
      {{kInt8, {2}, 3}, {kMean}, "input.fraction_bits is 3"},
      {{kUint8, {2}}, {static_cast<Reduction>(5)}, "reduction is 5"},
  };
  Random random;
  for (const auto& [input, options, message] : refusals) {
    EXPECT_TRUE(FailsWith(SharedClient().Reduce(RandomBits(random, input), options),
                          absl::StatusCode::kInvalidArgument, message));
  }
}

}  // namespace
}  // namespace clserve
