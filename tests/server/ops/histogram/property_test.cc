// Seeded inputs against the reference. Each type, rule and way of counting is a kernel to compile,
// so the quick suites vary one at a time, and the long suite crosses them.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <tuple>

#include "absl/strings/str_join.h"
#include "reference/histogram.h"
#include "tests/server/ops/histogram/sample.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

using enum DataType;

void ExpectReferenceAnswer(const Client& client, const Tensor& input,
                           const HistogramOptions& options) {
  SCOPED_TRACE(absl::StrCat(input.spec.ToString(), " per_axis ",
                            absl::StrJoin(options.per_axis, ","), " binning ",
                            options.binning.index()));
  const reference::HistogramAnswer expected = reference::Histogram(input, options);
  ASSERT_OK_AND_ASSIGN(const HistogramResult result, client.Histogram(input, options));
  EXPECT_TRUE(SameTensor(result.counts.tensor(), expected.counts));
  EXPECT_EQ(result.edges, expected.edges.values);
  EXPECT_EQ(result.edge_remainders, expected.edges.remainders);
  EXPECT_EQ(result.below, expected.below);
  EXPECT_EQ(result.above, expected.above);
  EXPECT_EQ(result.nan, expected.nan);
}

// Each edge as a T, with its two neighbours.
template <typename T>
Tensor AroundEdges(const std::vector<double>& edges) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  std::vector<T> values;
  for (const T edge : edges) {
    values.insert(values.end(),
                  {std::nextafter(edge, -kInfinity), edge, std::nextafter(edge, kInfinity)});
  }
  const Shape shape = {std::ssize(values)};
  return Tensor::Of(shape, std::move(values));
}

// The 64-bit integers of type T on and beside each edge, at the ends of the type, and anywhere.
template <typename T>
Tensor IntegersAround(Random& random, const Edges& edges) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = {Limits::min(), Limits::max(), 0, 1};
  for (size_t i = 0; i < edges.values.size(); ++i) {
    const T edge = static_cast<T>(std::clamp<ExactNumber>(edges[i], Limits::min(), Limits::max()));
    for (const uint64_t step : {~uint64_t{0}, uint64_t{0}, uint64_t{1}, random() >> i % 64}) {
      values.push_back(static_cast<T>(edge + step));
    }
  }
  const Shape shape = {std::ssize(values)};
  return Tensor::Of(shape, std::move(values));
}

Edges ExactEdges(const std::vector<ExactNumber>& edges) { return Edges::Of(edges); }

Edges UnevenEdges(Random& random, int64_t bins) {
  Edges edges{{-2}};
  while (std::ssize(edges.values) <= bins) {
    edges.values.push_back(edges.values.back() + RandomInt(random, 1, 12) * 16.0 / bins);
  }
  return edges;
}

struct Layout {
  Shape shape;
  std::vector<int> per_axis;
};

// At most `elements` elements in at most `histograms` histograms.
Layout RandomLayout(Random& random, int64_t elements, int64_t histograms) {
  constexpr int64_t kSizes[] = {1, 2, 2, 3, 3, 4, 5, 7, 16, 33, 100, 257, 1023, 1025, 5003, 40009};
  Layout layout;
  for (int64_t rank = RandomInt(random, 1, kMaxRank); rank > 0; --rank) {
    const int64_t size = std::min(kSizes[random() % std::size(kSizes)], elements);
    elements /= size;
    layout.shape.push_back(size);
  }
  std::shuffle(layout.shape.begin(), layout.shape.end(), random);
  for (int axis = 0; axis < std::ssize(layout.shape); ++axis) {
    if (random() % 2 == 0 || layout.shape[axis] > histograms) continue;
    histograms /= layout.shape[axis];
    layout.per_axis.push_back(axis);
  }
  std::shuffle(layout.per_axis.begin(), layout.per_axis.end(), random);
  if (layout.per_axis.size() == kMaxRank) layout.per_axis.pop_back();
  return layout;
}

class HistogramVariantTest : public testing::TestWithParam<KernelVariant> {
 protected:
  void Check(const Tensor& input, const HistogramOptions& options) {
    ExpectReferenceAnswer(SharedClient(GetParam()), input, options);
  }

  Random random_{2024};
};

// Small enough for Oclgrind: each way of reading and of counting, once.
class HistogramKernelTest : public HistogramVariantTest {};

TEST_P(HistogramKernelTest, CountsValuesAndFoldsThemIntoBins) {
  Check(Sample(random_, {kUint8, {4096}}), {});
  Check(Sample(random_, {kUint8, {33001}}), {IntegerBins{7, 3, 200}});
  Check(Sample(random_, {kUint8, {2, 1031, 3}}), {RealBins{255, 10, 299}, {0, 2}});
  Check(Sample(random_, {kUint8, {2, 2, 1029}}), {UnevenEdges(random_, 260), {1}});
}

TEST_P(HistogramKernelTest, SixtyFourBitIntegers) {
  const Tensor input = RandomBits(random_, {kInt64, {1031}});
  Check(input, {RealBins{37}});
  Check(input, {ExactEdges({INT64_MIN + 1, -1, 0.5, 1700000000000000001})});
}

TEST_P(HistogramKernelTest, ShortAndRaggedSpans) {
  Check(Sample(random_, {kFloat32, {9, 67}}), {RealBins{200, 0, 100}, {1}});
  Check(Sample(random_, {kFloat32, {67, 9}}), {RealBins{200, 0, 100}, {0}});
  Check(Sample(random_, {kFloat32, {3, 2, 5, 7, 3}}), {RealBins{4, 0, 100}, {3, 1}});
}

TEST_P(HistogramKernelTest, BoundsFromTheData) {
  Check(Sample(random_, {kFloat32, {2003}}, false), {});
}

TEST_P(HistogramKernelTest, MoreBinsThanLocalMemory) {
  Check(Sample(random_, {kInt32, {14009}}), {IntegerBins{13000, -3, 101}});
  Check(Sample(random_, {kInt32, {3001, 2}}), {IntegerBins{150001, INT32_MIN, 1L << 32}, {1}});
}

class HistogramPropertyTest : public HistogramVariantTest {};

TEST_P(HistogramPropertyTest, EveryLengthAroundAVectorAndABlock) {
  for (const int64_t around : {17, 1024, 4096, 32768, 131072}) {
    for (int64_t size = around - 16; size <= around + 16; size += around < 5000 ? 1 : 15) {
      Check(RandomBits(random_, {kUint8, {size}}), {});
    }
  }
}

TEST_P(HistogramPropertyTest, InterleavedChannels) {
  for (int64_t channels = 2; channels <= 9; ++channels) {
    Check(RandomBits(random_, {kUint8, {2, 50021, channels}}), {.per_axis = {0, -1}});
  }
}

TEST_P(HistogramPropertyTest, AnyLayout) {
  for (int round = 0; round < 120; ++round) {
    const auto [shape, per_axis] = RandomLayout(random_, round % 8 == 0 ? 300000 : 20000, 1500);
    if (round % 2 == 0) {
      Check(RandomBits(random_, {kUint8, shape}), {.per_axis = per_axis});
    } else {
      Check(Sample(random_, {kFloat32, shape}),
            {RealBins{RandomInt(random_, 1, 300), 0, 100}, per_axis});
    }
  }
}

TEST_P(HistogramPropertyTest, IntegerBinsAreExactAtEachStep) {
  for (int round = 0; round < 30; ++round) {
    const int64_t range = RandomInt(random_, 1, int64_t{1} << RandomInt(random_, 0, 32));
    const IntegerBins bins{RandomInt(random_, 140000, 200000),
                           RandomInt(random_, INT32_MIN, INT32_MAX - range / 2), range};
    std::vector<int32_t> values;
    for (int64_t bin = bins.count; bin >= 0; bin -= RandomInt(random_, 1, 300)) {
      const int64_t start = bins.offset + bin * bins.range / bins.count;
      for (const int64_t value : {start - 1, start, start + 1}) values.push_back(value);
    }
    Check(Tensor::Of({std::ssize(values)}, values), {bins});
  }
}

TEST_P(HistogramPropertyTest, ValuesOnAndBesideEachEdge) {
  constexpr double kUlp = std::numeric_limits<double>::epsilon();
  constexpr double kTiniest = std::numeric_limits<double>::denorm_min();
  for (const RealBins& bins :
       {RealBins{400, 0.9, 1.1}, RealBins{1000, -1e-3, 7e5}, RealBins{777, 1e6, 1e6 + 1},
        RealBins{500, -8e307, 8e307}, RealBins{400, 1, 1 + 411 * kUlp},
        RealBins{350, 0, 720 * kTiniest}}) {
    const auto edges = reference::Histogram(Tensor::Of<double>({0}, {}), {bins}).edges.values;
    Check(AroundEdges<double>(edges), {bins});
    Check(AroundEdges<double>(edges), {Edges{edges}});
  }
  const Edges uneven = UnevenEdges(random_, 999);
  Check(AroundEdges<double>(uneven.values), {uneven});
}

TEST_P(HistogramPropertyTest, Float32BesideEdgesThatItCannotHold) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const Edges even{
      reference::Histogram(Tensor::Of<double>({0}, {}), {RealBins{7, 0.1, 0.7}}).edges.values};
  const Edges uneven{{-kLargest, -0.1, -1e-60, 1e-60, 0.1, 0.1 + 1e-12, 0.7, kLargest}};
  Check(AroundEdges<float>(even.values), {even});
  for (const Edges& edges : {uneven, Edges{{-1e300, -1e200, 0.1, 1e200, 1e300}},
                             Edges{{1e200, 2e200, 1e300}}, Edges{{-1e300, -2e200, -1e200}}}) {
    Check(AroundEdges<float>(uneven.values), {edges});
  }
}

TEST_P(HistogramPropertyTest, SixtyFourBitIntegersBesideEachEdge) {
  constexpr ExactNumber kTime = 1700000000000000001;
  constexpr ExactNumber kInfinity = std::numeric_limits<double>::infinity();
  const auto check = [&](const Edges& edges, const HistogramOptions& options) {
    Check(IntegersAround<int64_t>(random_, edges), options);
    Check(IntegersAround<uint64_t>(random_, edges), options);
  };
  for (const RealBins& bins :
       {RealBins{300, kTime, kTime + 1000003}, RealBins{300, kTime, kTime + 7},
        RealBins{3, kTime, kTime}, RealBins{299, INT64_MIN, INT64_MAX}, RealBins{7, 0, UINT64_MAX},
        RealBins{300, INT64_MIN, 0x1p64}, RealBins{300, 0.5, kTime}, RealBins{300, -kTime, 1e30},
        RealBins{256, 0, 0x1p53}, RealBins{300, 1.7e15, 1.7e15 + 3}}) {
    check(reference::Histogram(Tensor::Of<int64_t>({0}, {}), {bins}).edges, {bins});
  }
  for (const Edges& edges :
       {ExactEdges({-kInfinity, -kTime, -0.5, 0.5, kTime, kTime + 1, kTime + 3, kInfinity}),
        ExactEdges({-1e30, -1e20, INT64_MIN, INT64_MAX, 0x1p63, UINT64_MAX, 1e20, 1e30}),
        ExactEdges({0x1p64, 1e20, 1e30}), ExactEdges({-1e30, -1e20}), ExactEdges({0.25, 0.75})}) {
    check(edges, {edges});
    check(edges, {RealBins{300}});
  }
}

TEST_P(HistogramPropertyTest, FloatsBesideInfiniteAndIntegerEdges) {
  constexpr ExactNumber kTime = 1700000000000000001;
  constexpr ExactNumber kInfinity = std::numeric_limits<double>::infinity();
  const Edges open = ExactEdges({-kInfinity, -1e300, -kTime, kTime, kTime + 1, 1e300, kInfinity});
  for (const Edges& edges :
       {open, ExactEdges({-kTime, 0, kTime}), ExactEdges({-kInfinity, kInfinity})}) {
    Check(AroundEdges<float>(open.values), {edges});
    Check(AroundEdges<double>(open.values), {edges});
  }
  Check(AroundEdges<double>(open.values), {RealBins{2, -kTime - 254, kTime}});
}

TEST_P(HistogramPropertyTest, SixteenBitValuesByDefault) {
  const Tensor input = Sample(random_, {kInt16, {1100011}});
  Check(input, {});
  Check(input, {RealBins{40000, -100, 20000}});
  Check(Sample(random_, {kInt16, {530003, 2}}), {.per_axis = {1}});
}

TEST_P(HistogramPropertyTest, ManyLongColumns) {
  Check(RandomBits(random_, {kUint8, {2111, 301}}), {.per_axis = {1}});
  Check(RandomBits(random_, {kUint8, {2111, 301}}), {IntegerBins{19, 7, 222}, {1}});
}

TEST_P(HistogramPropertyTest, SeveralGroupsForEachOfSeveralLargeHistograms) {
  Check(RandomBits(random_, {kInt32, {2, 1200007}}), {IntegerBins{140001, 5, 1L << 30}, {0}});
}

INSTANTIATE_TEST_SUITE_P(Variants, HistogramKernelTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, HistogramPropertyTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

TEST(HistogramTypes, TheRemainingTypes) {
  Random random(1);
  for (const DataType type : {kInt8, kUint16, kUint32, kUint64, kInt64, kFloat16}) {
    ExpectReferenceAnswer(SharedClient(), Sample(random, {type, {3001}}), {RealBins{37, -50, 3e4}});
  }
}

TEST(HistogramStreaming, AnInputLargerThanABufferGoesBoxByBox) {
  ServerOptions options = TestOptions();
  options.device.max_buffer_bytes = 16 * kKiB;
  const TestServer server(options);
  Random random(2);
  for (int round = 0; round < 20; ++round) {
    const auto [shape, per_axis] = RandomLayout(random, 50000, 300);
    ExpectReferenceAnswer(server.client(), Sample(random, {kFloat32, shape}, false),
                          {RealBins{5}, per_axis});
  }
}

class HistogramLongTypeTest : public testing::TestWithParam<std::tuple<KernelVariant, DataType>> {};

TEST_P(HistogramLongTypeTest, EveryBinningInManyLayouts) {
  enum Kind { kDefault, kBoundsFromData, kGivenBounds, kUneven, kInteger, kKinds };
  const auto& [variant, type] = GetParam();
  Random random(static_cast<int>(type));
  for (int round = 0; round < 40; ++round) {
    const int kind = round % kKinds;
    const int64_t bins =
        kind == kDefault ? 65536 : RandomInt(random, 1, 1 << RandomInt(random, 0, 18));
    const auto [shape, per_axis] = RandomLayout(random, 700000, 1000000 / bins);
    HistogramOptions options{.per_axis = per_axis};
    if (kind == kBoundsFromData) options.binning = RealBins{bins};
    if (kind == kGivenBounds) options.binning = RealBins{bins, -1.5, 100};
    if (kind >= kUneven) options.binning = UnevenEdges(random, bins);
    if (kind == kInteger && !IsFloat(type) && SizeOf(type) <= 4) {
      options.binning = IntegerBins{bins, RandomInt(random, -50, 50), RandomInt(random, 1, 70000)};
    }
    // Wild data can give bounds whose distance overflows, or that are too large to widen.
    const bool wild = kind >= kGivenBounds;
    ExpectReferenceAnswer(SharedClient(variant), Sample(random, {type, shape}, wild), options);
  }
}

INSTANTIATE_TEST_SUITE_P(Variants, HistogramLongTypeTest,
                         testing::Combine(testing::ValuesIn(KernelVariants()),
                                          testing::ValuesIn(kAllDataTypes)));

class HistogramLongTest : public HistogramVariantTest {};

// A group that added to the counts before they were cleared would lose some.
TEST_P(HistogramLongTest, ManyGroupsOverAndOver) {
  const Client& client = SharedClient(GetParam());
  const Tensor input = Sample(random_, {kFloat32, {3000017, 3}});
  const HistogramOptions options{RealBins{4000, 0, 100}, {1}};
  const Tensor expected = reference::Histogram(input, options).counts;
  ASSERT_OK_AND_ASSIGN(const RemoteTensor resident, client.Upload(input));
  for (int round = 0; round < 100; ++round) {
    ASSERT_OK_AND_ASSIGN(const HistogramResult result, client.Histogram(resident, options));
    ASSERT_TRUE(SameTensor(result.counts.tensor(), expected));
  }
}

TEST_P(HistogramLongTest, FewBinsOfManyElements) {
  Check(RandomBits(random_, {kUint8, {9000011}}), {IntegerBins{7, 3, 200}});
  Check(Sample(random_, {kFloat32, {3000017, 3}}), {RealBins{50, 0, 100}, {1}});
}

TEST_P(HistogramLongTest, AsManyBinsAsARequestMayHave) {
  Check(RandomBits(random_, {kUint32, {3000000}}), {IntegerBins{1 << 24, 0, 1L << 32}});
  Check(Sample(random_, {kFloat32, {1 << 20, 5}}), {RealBins{16, 0, 100}, {0}});
}

INSTANTIATE_TEST_SUITE_P(Variants, HistogramLongTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

TEST(HistogramLong, ACountAboveTwoToThe32) {
  constexpr int64_t kElements = (int64_t{1} << 32) + 12345;
  const Tensor input = Tensor::Allocate({kUint8, {kElements}});
  std::memset(input.data.data(), 7, kElements);
  input.As<uint8_t>().front() = 1;
  input.As<uint8_t>().back() = 255;
  std::vector<uint64_t> expected(256);
  expected[1] = expected[255] = 1;
  expected[7] = kElements - 2;
  ASSERT_OK_AND_ASSIGN(const HistogramResult result, SharedClient().Histogram(input));
  EXPECT_EQ(ValuesOf<uint64_t>(result.counts.tensor()), expected);
}

}  // namespace
}  // namespace clserve
