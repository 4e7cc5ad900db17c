// Histograms with a mask, weights or several inputs.

#include <cmath>
#include <limits>
#include <thread>

#include "absl/strings/str_join.h"
#include "reference/histogram.h"
#include "tests/server/ops/histogram/sample.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

using enum DataType;
using reference::HostWeighting;
using testing::ElementsAre;

const RealBins kHundred{20, 0, 100};

Weighting OnWire(const HostWeighting& weighting) { return {weighting.mask, weighting.weights}; }

std::string Describe(const Tensor& input, const HostWeighting& weighting) {
  return absl::StrCat(input.spec.ToString(), " mask ",
                      weighting.mask ? weighting.mask->spec.ToString() : "none", " weights ",
                      weighting.weights ? weighting.weights->spec.ToString() : "none");
}

void ExpectAsReference(const Client& client, const Tensor& input, const HostWeighting& weighting,
                       const HistogramOptions& options) {
  SCOPED_TRACE(Describe(input, weighting) + " per_axis " + absl::StrJoin(options.per_axis, ","));
  const reference::HistogramAnswer expected = reference::Histogram(input, options, weighting);
  ASSERT_OK_AND_ASSIGN(const HistogramResult result,
                       client.WeightedHistogram(input, OnWire(weighting), options));
  EXPECT_TRUE(SameTensor(result.counts.tensor(), expected.counts));
  EXPECT_EQ(std::tie(result.edges, result.edge_remainders),
            std::tie(expected.edges.values, expected.edges.remainders));
  EXPECT_EQ(std::tie(result.below, result.above, result.nan),
            std::tie(expected.below, expected.above, expected.nan));
}

void ExpectAsReference(const Client& client, const std::vector<Tensor>& inputs,
                       const HostWeighting& weighting, const HistogramddOptions& options) {
  SCOPED_TRACE(Describe(inputs[0], weighting));
  const reference::HistogramddAnswer expected = reference::Histogramdd(inputs, options, weighting);
  ASSERT_OK_AND_ASSIGN(
      const HistogramddResult result,
      client.Histogramdd({inputs.begin(), inputs.end()}, options, OnWire(weighting)));
  EXPECT_TRUE(SameTensor(result.counts.tensor(), expected.counts));
  EXPECT_EQ(result.outside, expected.outside);
  ASSERT_EQ(result.edges.size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    EXPECT_EQ(result.edges[i].values, expected.edges[i].values);
    EXPECT_EQ(result.edges[i].remainders, expected.edges[i].remainders);
  }
}

// Half of the bytes are 0, and the rest are anything.
Tensor RandomMask(Random& random, const Shape& shape) {
  Tensor mask = RandomBits(random, {kUint8, shape});
  for (uint8_t& byte : mask.As<uint8_t>()) byte = random() % 2 == 0 ? 0 : byte;
  return mask;
}

// Any bits that are a finite number.
Tensor RandomFinite(Random& random, const TensorSpec& spec) {
  Tensor tensor = RandomAwkward(random, spec);
  VisitDataType(spec.dtype, [&]<typename T>(T zero) {
    for (T& element : tensor.As<T>()) {
      if (!std::isfinite(static_cast<double>(element))) element = zero;
    }
  });
  return tensor;
}

class TallyTest : public testing::TestWithParam<KernelVariant> {
 protected:
  const Client& client() const { return SharedClient(GetParam()); }

  // The sum of `weights`, as the only bin of a histogram.
  double SumOf(std::vector<double> weights) {
    const Shape shape = {std::ssize(weights)};
    const Tensor values = Tensor::Of(shape, std::vector<float>(weights.size()));
    const auto result = client().WeightedHistogram(
        values, {.weights = Tensor::Of(shape, std::move(weights))}, {RealBins{1, 0, 1}});
    EXPECT_OK(result);
    return result.ok() ? result->counts.tensor().At(0) : -1;
  }

  Random random_{7};
};

using TallyKernelTest = TallyTest;

TEST_P(TallyTest, ABinsSumOwesNothingToOtherBins) {
  const Tensor values = Tensor::Of<float>({2}, {0.5, 1.5});
  const auto sums = [&](float first) {
    const auto result = client().WeightedHistogram(
        values, {.weights = Tensor::Of<float>({2}, {first, 1})}, {Edges{{0, 1, 2}}});
    EXPECT_OK(result);
    return result.ok() ? ValuesOf<double>(result->counts.tensor()) : std::vector<double>();
  };
  EXPECT_THAT(sums(0x1p24), ElementsAre(16777216, 1));
  EXPECT_THAT(sums(NAN), ElementsAre(testing::IsNan(), 1));
}

TEST_P(TallyTest, AFloatSumIsTheExactOneRoundedOnce) {
  constexpr double kMost = std::numeric_limits<double>::max();
  constexpr double kLeast = std::numeric_limits<double>::denorm_min();
  EXPECT_EQ(SumOf({1e300, 1, -1e300}), 1);
  EXPECT_EQ(SumOf({1, 0x1p-53}), 1);
  EXPECT_EQ(SumOf({1, 0x1p-53, kLeast}), 1 + 0x1p-52);
  EXPECT_EQ(SumOf({-1, -0x3p-53}), -1 - 0x1p-51);
  EXPECT_EQ(SumOf({-1, -0x3p-53, kLeast}), -1 - 0x1p-52);
  EXPECT_EQ(SumOf({kLeast, kLeast, -0.0}), 2 * kLeast);
  EXPECT_EQ(SumOf({kMost, kMost, -kMost}), kMost);
  EXPECT_EQ(SumOf({kMost, kMost}), INFINITY);
  EXPECT_EQ(SumOf({-INFINITY, kMost}), -INFINITY);
  EXPECT_TRUE(std::isnan(SumOf({-INFINITY, INFINITY})));
  EXPECT_EQ(SumOf({0, 0}), 0);
}

TEST_P(TallyTest, TheLastEdgeOfEachCoordinateIsInside) {
  ASSERT_OK_AND_ASSIGN(const HistogramddResult result,
                       client().Histogramdd({Tensor::Of<double>({3}, {2, 2 + 1e-9, 0.5}),
                                             Tensor::Of<double>({3}, {0.5, 0.5, 2.5})},
                                            {{Edges{{0, 1, 2}}, Edges{{0, 1, 2, 3}}}}));
  EXPECT_TRUE(SameTensor(result.counts.tensor(), Tensor::Of<uint64_t>({2, 3}, {0, 0, 1, 1, 0, 0})));
  EXPECT_EQ(result.outside, 1);
}

TEST_P(TallyKernelTest, MasksOfEveryLength) {
  for (const int64_t size : {0, 1, 7, 8, 9, 511, 513, 20011}) {
    ExpectAsReference(client(), Sample(random_, {kUint8, {size}}), {RandomMask(random_, {size})},
                      {IntegerBins{7, 3, 90}});
  }
  ExpectAsReference(client(), Sample(random_, {kUint8, {}}), {Tensor::Of<int8_t>({}, {-1})}, {});
}

TEST_P(TallyKernelTest, FloatWeightsOfAnySize) {
  const Tensor values = Sample(random_, {kFloat32, {9001}});
  for (const Tensor& weights :
       {RandomNormal(random_, {kFloat32, {9001}}), RandomNormal(random_, {kFloat64, {9001}}),
        RandomFinite(random_, {kFloat32, {9001}}), RandomFinite(random_, {kFloat64, {9001}})}) {
    ExpectAsReference(client(), values, {.weights = weights}, {kHundred});
  }
  ExpectAsReference(client(), values, {.weights = RandomAwkward(random_, {kFloat64, {9001}})},
                    {RealBins{2000, 0, 100}});
}

// These tables are too large for a GPU's local memory, so their words are spread.
TEST_P(TallyKernelTest, FloatWeightsInManyBins) {
  const Shape shape = {3001};
  const Tensor values = Sample(random_, {kFloat32, shape});
  // A few crowded bins make carries, and the rest show each weight's own bits.
  for (float& value : values.As<float>().first(1000)) value = std::floor(value / 25);
  for (const DataType type : {kFloat32, kFloat64}) {
    const Tensor weights = RandomNormal(random_, {type, shape});
    VisitDataType(type, [&]<typename T>(T /*zero*/) {
      for (T& weight : weights.As<T>()) {
        weight = static_cast<T>(
            std::ldexp(static_cast<double>(weight), -static_cast<int>(random_() % 50)));
      }
    });
    ExpectAsReference(client(), values, {.weights = weights}, {RealBins{4000, 0, 100}});
  }
}

TEST_P(TallyKernelTest, TwoAndThreeCoordinates) {
  const Shape shape = {3, 1001};
  const Tensor x = Sample(random_, {kFloat32, shape});
  const Tensor y = Sample(random_, {kInt16, shape});
  ExpectAsReference(client(), {x, y}, {}, {{kHundred, IntegerBins{3, 0, 100}}});
  ExpectAsReference(client(), {x, y, x},
                    {RandomMask(random_, {3, 1}), RandomAwkward(random_, {kInt64, {1001}})},
                    {{kHundred, Edges{{0, 1, 50, 99}}, kHundred}});
}

TEST_P(TallyKernelTest, CoordinatesOfOneTypeAndKindOfRule) {
  const Shape shape = {2051};
  const Tensor x = Sample(random_, {kFloat64, shape});
  const Tensor y = Sample(random_, {kFloat64, shape});
  const Tensor z = Sample(random_, {kFloat64, shape});
  const Tensor bytes = RandomBits(random_, {kUint8, shape});
  ExpectAsReference(client(), {x, y, z}, {}, {{kHundred, RealBins{3, 10, 90}, RealBins{7, 0, 50}}});
  ExpectAsReference(client(), {bytes, x, y}, {.weights = RandomNormal(random_, {kFloat32, shape})},
                    {{IntegerBins{4, 0, 200}, RealBins{30, 10, 90}, RealBins{50, 0, 100}}});
  // No value misses these bins, and only the second rule has a fraction.
  ExpectAsReference(client(), {bytes, RandomBits(random_, {kUint8, shape})},
                    {RandomMask(random_, shape)},
                    {{IntegerBins{256, 0, 256}, IntegerBins{3, 0, 256}}});
}

TEST_P(TallyKernelTest, BoundsComeFromTheElementsThatCount) {
  const Shape shape = {3, 1001};
  for (const DataType type : {kInt16, kFloat32}) {
    const Tensor values = Sample(random_, {type, shape});
    ExpectAsReference(client(), values, {RandomMask(random_, shape)}, {RealBins{9}});
    ExpectAsReference(client(), values, {Tensor::Of<uint8_t>({}, {0})}, {RealBins{9}});
  }
}

// A mask and weights that are stretched, with histograms along any axes.
void CheckRandomLayouts(const Client& client, Random& random, int rounds, int64_t elements) {
  for (int round = 0; round < rounds; ++round) {
    const Shape shape = RandomShape(random, elements);
    HistogramOptions options{round % 3 == 0 ? RealBins{5} : kHundred};
    for (int axis = 0; axis < std::min<int>(std::ssize(shape), kMaxRank - 1); ++axis) {
      if (random() % 4 == 0) options.per_axis.push_back(axis);
    }
    std::shuffle(options.per_axis.begin(), options.per_axis.end(), random);
    const HostWeighting weighting{RandomMask(random, RandomBroadcast(random, shape)),
                                  RandomNormal(random, {kFloat32, RandomBroadcast(random, shape)})};
    ExpectAsReference(client, Sample(random, {kFloat32, shape}, false), weighting, options);
  }
}

TEST_P(TallyTest, AnyLayout) { CheckRandomLayouts(client(), random_, 40, 20000); }

TEST_P(TallyTest, SmallBuffersMeanManySlabsAndSeveralReadings) {
  ServerOptions options = TestOptions();
  options.device = GetParam().device;
  options.device.max_buffer_bytes = 32 * kKiB;
  const TestServer server(options);
  const Shape shape = {3, 5, 501};
  const Tensor values = Sample(random_, {kFloat32, shape}, false);
  for (const Shape& other : {shape, Shape{501}, Shape{3, 1, 1}, Shape{5, 1}}) {
    const HostWeighting weighting{RandomMask(random_, other),
                                  RandomFinite(random_, {kFloat32, other})};
    ExpectAsReference(server.client(), values, weighting, {RealBins{200}, {1, 0}});
  }
}

using TallyLongTest = TallyTest;

TEST_P(TallyLongTest, EveryTypeOfValuesAndOfWeights) {
  const Shape shape = {100003};
  for (const DataType type : kAllDataTypes) {
    ExpectAsReference(client(), Sample(random_, {type, shape}, false),
                      {RandomMask(random_, shape), RandomFinite(random_, {type, shape})}, {});
    ExpectAsReference(client(),
                      {Sample(random_, {type, shape}), Sample(random_, {type, shape}, false)},
                      {RandomMask(random_, shape)}, {{Edges{{0, 3, 50, 99}}, RealBins{300}}});
  }
}

TEST_P(TallyLongTest, ManySlabs) {
  CheckRandomLayouts(client(), random_, 10, 300000);
  const Shape shape = {5, 1000003};
  ExpectAsReference(client(),
                    {Sample(random_, {kFloat32, shape}), Sample(random_, {kFloat32, shape})},
                    {.weights = RandomNormal(random_, {kFloat64, shape})}, {{kHundred, kHundred}});
}

// Enough elements that the device's GPU shape would use large groups, and guess the range of
// float64 weights.
int64_t ManyElements(const Client& client) {
  constexpr int64_t kUnitsOfLargeGpu = 132;
  const auto devices = client.ListDevices();
  EXPECT_OK(devices);
  const bool is_gpu = devices.ok() && devices->front().type == "gpu";
  return (is_gpu ? kUnitsOfLargeGpu : std::thread::hardware_concurrency()) * (1 << 17) + 5;
}

TEST_P(TallyLongTest, TablesThatFillLocalMemoryOrOutgrowIt) {
  const Shape shape = {ManyElements(client()) / 2};
  const std::vector<Tensor> inputs = {Sample(random_, {kFloat32, shape}),
                                      Sample(random_, {kFloat32, shape})};
  for (const int64_t bins : {60, 256}) {
    const HistogramddOptions options{{RealBins{bins, 0, 100}, RealBins{bins, 0, 100}}};
    ExpectAsReference(client(), inputs, {}, options);
    for (const DataType type : {kInt32, kFloat64}) {
      ExpectAsReference(client(), inputs, {.weights = RandomNormal(random_, {type, shape})},
                        options);
    }
  }
}

TEST_P(TallyLongTest, WeightsThatASampleMisses) {
  const Shape shape = {ManyElements(client())};
  const Tensor values = Sample(random_, {kFloat32, shape});
  const Tensor weights = RandomNormal(random_, {kFloat64, shape});
  // The element is alone in its bin, so any lost bit shows.
  constexpr int kUnsampled = 101;
  for (float& value : values.As<float>()) value = value < 5 ? -1 : value;
  values.As<float>()[kUnsampled] = 1;
  for (const double rare : {0.0, -0x1.8p-30, 0x1.8p-200, -1e30, double{NAN}}) {
    weights.As<double>()[kUnsampled] = rare;
    ExpectAsReference(client(), values, {.weights = weights}, {kHundred});
  }
}

INSTANTIATE_TEST_SUITE_P(, TallyTest, testing::ValuesIn(KernelVariants()));
INSTANTIATE_TEST_SUITE_P(, TallyKernelTest, testing::ValuesIn(KernelVariants()));
INSTANTIATE_TEST_SUITE_P(, TallyLongTest, testing::ValuesIn(KernelVariants()));

TEST(TallyPipelineTest, TakesItsInputsFromEarlierSteps) {
  const Tensor three = Tensor::Of<uint8_t>({3}, {0, 1, 2});
  Pipeline pipeline;
  const StepOutput doubled = pipeline.Add(three, three);
  const StepOutput mask = pipeline.Subtract(doubled, three);
  const StepOutput weights = pipeline.Take(Tensor::Of<float>({3}, {1, 0.5, 0.25}), three);
  const IntegerBins halves{2, 0, 6};
  const StepOutput counts =
      pipeline.Histogramdd({three, doubled}, {{halves, halves}}, {mask, weights});
  pipeline.Return(pipeline.Reduce(counts));
  pipeline.Return(counts);
  ASSERT_OK_AND_ASSIGN(const RunResult run, SharedClient().Run(pipeline));
  EXPECT_EQ(std::get<TensorResult>(run.results[0]).output.tensor().At(0), 0.75);
  EXPECT_THAT(ValuesOf<double>(std::get<HistogramddResult>(run.results[1]).counts.tensor()),
              ElementsAre(0.5, 0.25, 0, 0));

  Pipeline other;
  other.WeightedHistogram(three, {mask});
  EXPECT_TRUE(FailsWith(SharedClient().Run(other), absl::StatusCode::kInvalidArgument,
                        "the pipeline that has the step"));
}

TEST(TallyRefusalTest, NamesTheFieldAndItsValue) {
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  const Client& client = SharedClient();
  const Tensor two = Tensor::Of<float>({2}, {1, 2});
  const Tensor column = Tensor::Of<uint8_t>({2, 1}, {1, 2});
  EXPECT_TRUE(FailsWith(client.WeightedHistogram(two, {two}), kInvalid, "mask.dtype is float32"));
  EXPECT_TRUE(FailsWith(client.WeightedHistogram(two, {column}), kInvalid, "mask.shape is [2, 1]"));
  EXPECT_TRUE(FailsWith(client.WeightedHistogram(column, {.weights = two}), kInvalid,
                        "weights.shape is [2]"));
  EXPECT_TRUE(FailsWith(client.Histogramdd({two}, {{kHundred}}), kInvalid, "inputs has 1"));
  EXPECT_TRUE(FailsWith(client.Histogramdd({two, two}, {{kHundred}}), kInvalid, "bins has 1"));
  EXPECT_TRUE(FailsWith(client.Histogramdd({two, column}, {{kHundred, kHundred}}), kInvalid,
                        "y.shape is [2, 1]"));
  EXPECT_TRUE(FailsWith(client.Histogramdd({two, two}, {{kHundred, RealBins{0}}}), kInvalid,
                        "for y, real_bins.count is 0"));
  EXPECT_TRUE(FailsWith(client.Histogramdd({two, two}, {{RealBins{5000}, RealBins{5000}}}),
                        absl::StatusCode::kResourceExhausted, "[5000, 5000]"));
}

}  // namespace
}  // namespace clserve
