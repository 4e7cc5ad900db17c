// Cases whose answers can be worked out by hand, and the requests that are refused.

#include <cmath>
#include <limits>

#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <typename T>
absl::StatusOr<HistogramResult> HistogramOf(std::vector<T> values,
                                            const HistogramOptions& options) {
  const Shape shape = {std::ssize(values)};
  return SharedClient().Histogram(Tensor::Of(shape, std::move(values)), options);
}

std::vector<uint64_t> CountsOf(const HistogramResult& result) {
  return ValuesOf<uint64_t>(result.counts.tensor());
}

TEST(HistogramRules, SignedValuesStartAtTheLowest) {
  ASSERT_OK_AND_ASSIGN(const auto result, HistogramOf<int16_t>({-32768, -1, 0, 32767},
                                                               {IntegerBins{4, -32768, 65536}}));
  EXPECT_THAT(CountsOf(result), ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(result.edges, IsEmpty());
  EXPECT_THAT(result.below, ElementsAre(0));
}

TEST(HistogramRules, OffsetsAtTheEndsOfInt64DoNotWrap) {
  using Limits = std::numeric_limits<int64_t>;
  ASSERT_OK_AND_ASSIGN(const auto high,
                       HistogramOf<int16_t>({-1, 0, 1}, {IntegerBins{1, Limits::max(), 1L << 32}}));
  EXPECT_THAT(high.below, ElementsAre(3));
  ASSERT_OK_AND_ASSIGN(const auto low,
                       HistogramOf<int16_t>({-1, 0, 1}, {IntegerBins{1, Limits::min(), 1L << 32}}));
  EXPECT_THAT(low.above, ElementsAre(3));
}

TEST(HistogramRules, TheReturnedEdgesDecide) {
  ASSERT_OK_AND_ASSIGN(const auto result,
                       HistogramOf<double>({1.0, 1.1}, {RealBins{10, 0.9, 1.1}}));
  EXPECT_THAT(CountsOf(result), ElementsAre(0, 0, 0, 0, 0, 1, 0, 0, 0, 1));
}

TEST(HistogramRules, MissingBoundsAreTheFiniteExtremes) {
  const std::vector<double> values = {kNan, -kInf, 2, 3, 6, kInf, kInf};
  ASSERT_OK_AND_ASSIGN(const auto both, HistogramOf(values, {RealBins{2}}));
  EXPECT_THAT(both.edges, ElementsAre(2, 4, 6));
  EXPECT_THAT(CountsOf(both), ElementsAre(2, 1));
  EXPECT_THAT(both.below, ElementsAre(1));
  EXPECT_THAT(both.above, ElementsAre(2));
  EXPECT_THAT(both.nan, ElementsAre(1));
  ASSERT_OK_AND_ASSIGN(const auto one, HistogramOf(values, {RealBins{.count = 2, .low = 0}}));
  EXPECT_THAT(one.edges, ElementsAre(0, 3, 6));
  ASSERT_OK_AND_ASSIGN(const auto none, HistogramOf<double>({kNan, kInf}, {RealBins{2}}));
  EXPECT_THAT(none.edges, ElementsAre(0, 0.5, 1));
}

TEST(HistogramRules, RankZeroHasOneElementAndEqualBoundsWiden) {
  ASSERT_OK_AND_ASSIGN(const auto result,
                       SharedClient().Histogram(Tensor::Of<double>({}, {7}), {RealBins{2}}));
  EXPECT_THAT(result.edges, ElementsAre(6.5, 7, 7.5));
  EXPECT_THAT(CountsOf(result), ElementsAre(0, 1));
}

TEST(HistogramRules, EmptyInputs) {
  const Tensor empty = Tensor::Of<float>({0, 3}, {});
  ASSERT_OK_AND_ASSIGN(const auto zeros, SharedClient().Histogram(empty, {RealBins{2}, {1}}));
  EXPECT_TRUE(SameTensor(zeros.counts.tensor(), Tensor::Of({3, 2}, std::vector<uint64_t>(6))));
  EXPECT_THAT(zeros.edges, ElementsAre(0, 0.5, 1));
  EXPECT_THAT(zeros.nan, ElementsAre(0, 0, 0));
  ASSERT_OK_AND_ASSIGN(const auto none, SharedClient().Histogram(empty, {.per_axis = {0}}));
  EXPECT_THAT(none.counts.tensor().spec.shape, ElementsAre(0, 256));
  EXPECT_THAT(none.below, IsEmpty());
}

TEST(HistogramRules, CountsFollowTheOrderOfPerAxis) {
  const Tensor input = Tensor::Of<int16_t>({2, 3}, {0, 0, 1, 1, 0, 9});
  ASSERT_OK_AND_ASSIGN(const auto result,
                       SharedClient().Histogram(input, {IntegerBins{1, 0, 1}, {-1, 0}}));
  EXPECT_TRUE(
      SameTensor(result.counts.tensor(), Tensor::Of<uint64_t>({3, 2, 1}, {1, 0, 1, 1, 0, 0})));
  EXPECT_THAT(result.above, ElementsAre(0, 1, 0, 0, 1, 1));
}

TEST(HistogramRules, NanosecondsAreNotRounded) {
  constexpr int64_t kTime = 1700000000000000000;
  constexpr int64_t kSecond = 1000000000;
  const std::vector<int64_t> times = {kTime + kSecond - 1, kTime + kSecond,
                                      kTime + 2 * kSecond + 1};
  const Edges edges = Edges::Of(std::vector{kTime, kTime + kSecond, kTime + 2 * kSecond});
  for (const HistogramOptions& options :
       {HistogramOptions{edges}, HistogramOptions{RealBins{2, kTime, kTime + 2 * kSecond}}}) {
    ASSERT_OK_AND_ASSIGN(const auto result, HistogramOf(times, options));
    EXPECT_THAT(CountsOf(result), ElementsAre(1, 1));
    EXPECT_THAT(result.above, ElementsAre(1));
  }
  ASSERT_OK_AND_ASSIGN(const auto found, HistogramOf(times, {RealBins{2}}));
  EXPECT_THAT(CountsOf(found), ElementsAre(2, 1));
  EXPECT_EQ(found.Edge(0), times[0]);
  EXPECT_EQ(found.Edge(1), times[0] + kSecond / 2 + 1);
  EXPECT_EQ(found.Edge(2), times[2]);
}

TEST(HistogramRules, InfiniteEdgesHoldInfinities) {
  ASSERT_OK_AND_ASSIGN(const auto result,
                       HistogramOf<double>({-kInf, -1, 0, 5, kInf}, {Edges{{-kInf, 0, kInf}}}));
  EXPECT_THAT(CountsOf(result), ElementsAre(2, 3));
}

TEST(HistogramRules, Refusals) {
  constexpr auto kLimit = absl::StatusCode::kResourceExhausted;
  constexpr int64_t kMostBins = 1 << 24;
  const TensorSpec bytes{DataType::kUint8, {2, 3}};
  const TensorSpec doubles{DataType::kFloat64, {2, 3}};
  const struct {
    TensorSpec input;
    HistogramOptions options;
    std::string message;
    absl::StatusCode code = absl::StatusCode::kInvalidArgument;
  } cases[] = {
      {bytes, {IntegerBins{0, 0, 256}}, "integer_bins.count is 0"},
      {bytes, {IntegerBins{4, 0, 0}}, "integer_bins.range is 0"},
      {bytes, {IntegerBins{4, 0, (1L << 32) + 1}}, "integer_bins.range is 4294967297"},
      {doubles, {IntegerBins{4, 0, 4}}, "the input is float64"},
      {{DataType::kInt64, {1}}, {IntegerBins{4, 0, 4}}, "the input is int64"},
      {bytes, {RealBins{-1}}, "real_bins.count is -1"},
      {bytes, {RealBins{4, 2, 1}}, "low must not be above high"},
      {bytes, {RealBins{4, kNan, 1}}, "real_bins.low is nan"},
      {bytes, {RealBins{4, 0, kInf}}, "real_bins.high is inf"},
      {bytes, {RealBins{4, -1e308, 1e308}}, "finite, increasing edges"},
      {bytes, {RealBins{1, -1e308, 1e308}}, "finite, increasing edges"},
      {bytes, {RealBins{4, 1, std::nextafter(1, 2)}}, "finite, increasing edges"},
      {bytes, {RealBins{4, 1e300, 1e300}}, "finite, increasing edges"},
      {doubles, {RealBins{.count = 4, .low = 5}}, "real_bins.high is 0 (from the data)"},
      {bytes, {Edges{{1}}}, "at least 2"},
      {bytes, {Edges{{0, 1, 1}}}, "edges.values[2] is 1 after 1"},
      {bytes, {Edges{{kNan, 1}}}, "edges.values[0] is nan"},
      {bytes, {Edges{{0, kInf, kInf}}}, "edges.values[2] is inf after inf"},
      {bytes, {Edges{{0, 0x1p60}, {1}}}, "edges.remainders has 1 entries for 2 values"},
      {bytes, {Edges{{0, 8}, {0, 1}}}, "edges.remainders has 1 for 8"},
      {bytes, {Edges{{0, 0x1p60}, {0, 0.5}}}, "edges.remainders has 0.5"},
      {bytes, {Edges{{0x1p60, 0x1p60}, {1, 1}}}, "1152921504606846977 after 1152921504606846977"},
      {bytes, {RealBins{4, 0.1L, 1}}, "real_bins.low_remainder has"},
      {bytes, {.per_axis = {2}}, "per_axis has 2"},
      {bytes, {.per_axis = {-3}}, "per_axis has -3"},
      {bytes, {.per_axis = {1, -1}}, "axis 1 twice"},
      {{DataType::kUint8, {}}, {.per_axis = {0}}, "it has no axes"},
      {{DataType::kUint8, Shape(8, 1)}, {.per_axis = {0, 1, 2, 3, 4, 5, 6, 7}}, "at most 7"},
      {bytes, {IntegerBins{kMostBins + 1, 0, 256}}, "at most 16777216 bins", kLimit},
      {bytes, {RealBins{INT64_MAX, 0, 1}, {1}}, "at most 16777216 bins", kLimit},
      {bytes, {RealBins{kMostBins / 2}, {1}}, "3 histograms", kLimit},
      {{DataType::kUint16, {257}}, {.per_axis = {0}}, "default number of bins is 65536", kLimit},
      {{DataType::kUint8, {0, 1L << 50}}, {.per_axis = {1}}, "at most 16777216 bins", kLimit},
  };
  for (const auto& [spec, options, message, code] : cases) {
    const Tensor zeros{spec, Bytes::Own(std::string(spec.bytes(), 0))};
    EXPECT_TRUE(FailsWith(SharedClient().Histogram(zeros, options), code, message));
  }
}

}  // namespace
}  // namespace clserve
