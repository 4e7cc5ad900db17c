// Every metric gives the bits of a naive scan, by brute force and in a tree. Each combination of a
// term, a type and a kernel is a compile, so the quick tests pair them up and the long one crosses
// them all.

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reference/knn.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

constexpr DataType kFloat = DataType::kFloat32;
constexpr DataType kDouble = DataType::kFloat64;
constexpr Algorithm kScan = Algorithm::kBruteForce;
constexpr Algorithm kTree = Algorithm::kKdTree;

Tensor FirstRows(Tensor matrix, int64_t count) {
  matrix.spec.shape[0] = std::min(matrix.spec.shape[0], count);
  matrix.data = matrix.data.Sub(0, matrix.spec.bytes());
  return matrix;
}

// Searches without a limit, and then with one that is exactly a neighbour's distance.
void Check(const Client& client, const KnnData& data, int64_t k, const IndexOptions& index) {
  SCOPED_TRACE(absl::StrCat(data.points.spec.ToString(), " ", data.queries.spec.ToString(),
                            " k=", k, " metric=", static_cast<int>(index.metric),
                            " p=", index.p.value_or(0), " box=", absl::StrJoin(index.box, ","),
                            " algorithm=", static_cast<int>(index.algorithm)));
  constexpr int64_t kChecked = 40;
  KnnOptions options{k};
  for (int turn = 0; turn < 2; ++turn) {
    ASSERT_OK_AND_ASSIGN(KnnResult result, client.Knn(data.points, index, data.queries, options));
    if (index.algorithm != Algorithm::kAuto) {
      EXPECT_EQ(result.algorithm, index.algorithm);
    }
    result.indices.value = FirstRows(result.indices.tensor(), kChecked);
    result.distances.value = FirstRows(result.distances.tensor(), kChecked);
    ASSERT_TRUE(
        MatchesNaiveScan(result, {data.points, FirstRows(data.queries, kChecked)}, options, index));
    options.max_distance = result.distances.tensor().At(k / 2);
  }
}

class MetricTest : public testing::TestWithParam<KernelVariant> {
 protected:
  KnnData Make(DataKind kind, int64_t n, int64_t m, int64_t d, DataType type = kFloat) {
    return MakeKnnData(random_, kind, type, n, m, d);
  }

  // Float32 points, with queries that float32 cannot hold.
  KnnData WithResiduals(int64_t n, int64_t m, int64_t d) {
    return {Make(DataKind::kNormal, n, 1, d).points,
            Make(DataKind::kNormal, 1, m, d, kDouble).queries};
  }

  // Half of the rows are at or beside a pole or the date line, and some go round more than once.
  Tensor Places(int64_t count, double right_angle) {
    std::uniform_real_distribution<double> unit(-1, 1);
    std::vector<double> values;
    for (int64_t row = 0; row < count; ++row) {
      const double near_one = 1 - std::pow(unit(random_), 20);
      values.push_back(right_angle *
                       (row % 4 == 0 ? std::copysign(near_one, unit(random_)) : unit(random_)));
      values.push_back(right_angle * (row % 4 == 1 ? std::copysign(2 * near_one, unit(random_))
                                                   : 7 * unit(random_)));
    }
    return Tensor::Of({count, 2}, std::move(values));
  }

  Tensor Codes(int64_t count, int64_t bytes) {
    std::vector<uint8_t> values(count * bytes);
    // Runs of 255 make words that are NaNs as float32.
    for (uint8_t& value : values) value = std::min<int64_t>(RandomInt(random_, 0, 400), 255);
    return Tensor::Of({count, bytes}, std::move(values));
  }

  const Client& client_ = SharedClient(GetParam());
  Random random_{15};
};

// Small enough for Oclgrind.
using MetricKernels = MetricTest;
using MetricLongTest = MetricTest;
// Only tensor cores have a screen of bits.
using BitScreenTest = MetricTest;

INSTANTIATE_TEST_SUITE_P(Variants, MetricTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, MetricKernels, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, MetricLongTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Variants, BitScreenTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());

TEST_P(MetricKernels, TransformsAndParametersStayWithinTheirBuffers) {
  Check(client_, Make(DataKind::kNormal, 40, 2, 35), 3,
        {.metric = Metric::kMinkowski, .algorithm = kScan, .p = 3, .box = {2}});
  Check(client_, {Codes(40, 5), Codes(2, 5)}, 3, {Metric::kHamming, kScan});
  Check(client_, {Places(40, 90), Places(2, 90)}, 3,
        {.metric = Metric::kHaversine, .algorithm = kScan, .degrees = true});
}

TEST_P(MetricKernels, SiftsPartsOfItsTiles) {
  Check(client_, Make(DataKind::kNormal, 203, 5, 19), 2,
        {.metric = Metric::kMinkowski, .algorithm = kScan, .p = 3});
}

TEST_P(MetricTest, SiftingLosesNoNeighbour) {
  for (const DataKind kind : kAllDataKinds) {
    SCOPED_TRACE(NameOf(kind));
    const int64_t d = RandomInt(random_, 20, 70);
    Check(client_, Make(kind, 2003, 35, d), 5, {Metric::kManhattan, kScan});
    for (const double p : {1.001, 3.0, 1e9}) {
      Check(client_, Make(kind, 301, 5, d), 3,
            {.metric = Metric::kMinkowski, .algorithm = kScan, .p = p});
    }
  }
  Check(client_, WithResiduals(2003, 35, 37), 5, {.algorithm = kScan, .box = {2}});
  // These queries take two work-groups.
  const KnnData normal = Make(DataKind::kNormal, 5003, 67, 33);
  const KnnData data = {Converted(normal.points, DataType::kUint8, 9, 99),
                        Converted(normal.queries, kFloat, 9, 99)};
  const IndexOptions index{Metric::kChebyshev, kScan};
  ASSERT_OK_AND_ASSIGN(const KnnResult result, client_.Knn(data.points, index, data.queries, {70}));
  EXPECT_TRUE(MatchesNaiveScan(result, data, {70}, index));
}

TEST_P(MetricTest, PowersOfTinyAndHugeDifferences) {
  const KnnData data = Make(DataKind::kNormal, 701, 9, 5);
  for (const float scale : {0x1p-140F, 0x1p-124F, 0x1p120F}) {
    for (const Algorithm algorithm : {kTree, kScan}) {
      Check(client_,
            {Converted(data.points, kFloat, scale, 0), Converted(data.queries, kFloat, scale, 0)},
            3, {.metric = Metric::kMinkowski, .algorithm = algorithm, .p = 3});
    }
  }
}

// The search is large enough for a GPU to sift too.
TEST_P(MetricTest, AScanFinishesWhatSiftingCannotTellApart) {
  const KnnData data = {Tensor::Of({20000, 2}, std::vector<float>(40000, 1)),
                        Make(DataKind::kNormal, 1, 300, 2).queries};
  const IndexOptions index{.metric = Metric::kMinkowski, .algorithm = kScan, .p = 3};
  ASSERT_OK_AND_ASSIGN(const KnnResult result, client_.Knn(data.points, index, data.queries, {3}));
  EXPECT_TRUE(MatchesNaiveScan(result, data, {3}, index));
  EXPECT_EQ(result.rescanned_queries, 300);
}

TEST_P(MetricTest, ManhattanAndChebyshev) {
  for (const Metric metric : {Metric::kManhattan, Metric::kChebyshev}) {
    for (const DataKind kind : kAllDataKinds) {
      Check(client_, Make(kind, 700, 35, 3), 10, {metric, kTree});
      for (const int64_t m : {1, 35})
        Check(client_, Make(kind, 300, m, RandomInt(random_, 1, 70)), 10, {metric, kScan});
    }
  }
}

TEST_P(MetricTest, MinkowskiInAPeriodicBox) {
  for (const DataKind kind : kAllDataKinds) {
    for (const double p : {1.5, 300.0}) {
      IndexOptions index{
          .metric = Metric::kMinkowski, .algorithm = kTree, .p = p, .box = {3, 0, 1e6}};
      Check(client_, Make(kind, 500, 20, 3), 10, index);
      index.algorithm = kScan;
      index.box = {4};
      for (const int64_t m : {1, 20})
        Check(client_, Make(kind, 100, m, RandomInt(random_, 1, 70)), 5, index);
    }
  }
}

TEST_P(MetricTest, EuclideanInAPeriodicBox) {
  for (const DataKind kind : kAllDataKinds) {
    // Float32 cannot hold these lengths, so the search type is float64.
    for (const Algorithm algorithm : {kTree, kScan}) {
      Check(client_, Make(kind, 900, 35, 3), 10, {.algorithm = algorithm, .box = {0.3, 4, 0}});
    }
  }
  Check(client_, WithResiduals(900, 35, 3), 10, {.algorithm = kTree, .box = {2}});
  Check(client_, WithResiduals(200, 3, 37), 10, {.algorithm = kScan, .box = {2}});
}

// In the GPU shape, each of so many queries gets a work-item.
TEST_P(MetricTest, ManyQueriesInAPeriodicBox) {
  const bool is_gpu = client_.ListDevices()->front().type == "gpu";
  Check(client_, Make(DataKind::kNormal, 300, is_gpu ? 32771 : 515, 3), 2,
        {.metric = Metric::kMinkowski, .algorithm = kTree, .p = 2.5, .box = {2}});
}

TEST_P(MetricTest, Haversine) {
  for (const Algorithm algorithm : {kTree, kScan}) {
    Check(client_, {Places(3000, 90), Places(40, 90)}, 10,
          {.metric = Metric::kHaversine, .algorithm = algorithm, .degrees = true});
    Check(client_, {Places(200, M_PI_2), Places(40, M_PI_2)}, 200, {Metric::kHaversine, algorithm});
  }
}

TEST_P(MetricTest, HammingOfAnyWidth) {
  // With so many neighbours a CPU sifts too.
  Check(client_, {Codes(30'011, 7), Codes(17, 7)}, 300, {Metric::kHamming});
  for (const int64_t bytes : {1, 3, 4, 13, 32, 37, 128, 131, 300}) {
    for (const int64_t m : {1, 35})
      Check(client_, {Codes(501, bytes), Codes(m, bytes)}, 10, {Metric::kHamming});
  }
}

// An index's first search goes through its screen, however slow that is predicted to be.
TEST_P(BitScreenTest, ShortAndLongCodes) {
  for (const int64_t bytes : {3, 37, 300}) {
    const KnnData data = {Codes(5003, bytes), Codes(301, bytes)};
    ASSERT_OK_AND_ASSIGN(const Index index,
                         client_.CreateIndex(data.points, {.options = {Metric::kHamming}}));
    ASSERT_OK_AND_ASSIGN(const KnnResult result, client_.Knn(index, data.queries, {10}));
    EXPECT_TRUE(MatchesNaiveScan(result, data, {10}, Metric::kHamming)) << bytes;
    EXPECT_EQ(result.rescanned_queries, 0) << bytes;
  }
}

// As float32, the last row would equal the many copies before it.
TEST_P(BitScreenTest, CopiesAreComparedByTheirBits) {
  std::vector<uint8_t> codes(40'000 * 4);
  codes.back() = 0x80;
  const KnnData data = {Tensor::Of({40'000, 4}, codes),
                        Tensor::Of({1, 4}, std::vector<uint8_t>{0, 0, 0, 0x80})};
  ASSERT_OK_AND_ASSIGN(const Index index,
                       client_.CreateIndex(data.points, {.options = {Metric::kHamming}}));
  ASSERT_OK_AND_ASSIGN(const KnnResult result, client_.Knn(index, data.queries, {3}));
  EXPECT_TRUE(MatchesNaiveScan(result, data, {3}, Metric::kHamming));
}

TEST_P(MetricTest, TransformsRowsThatAreStreamed) {
  ServerOptions options = TestOptions();
  options.device = GetParam().device;
  options.device.budget_bytes = kMiB;
  const TestServer cramped(options);
  Check(cramped.client(), {Places(50000, 90), Places(3, 90)}, 5,
        {.metric = Metric::kHaversine, .algorithm = kScan, .degrees = true});
  Check(cramped.client(), {Codes(50000, 29), Codes(3, 29)}, 5, {Metric::kHamming});
}

TEST_P(MetricLongTest, EveryTermInEveryKernel) {
  for (const Metric metric :
       {Metric::kSquaredEuclidean, Metric::kManhattan, Metric::kChebyshev, Metric::kMinkowski}) {
    for (const std::vector<double>& box : {std::vector<double>{}, {2.5}}) {
      for (const Algorithm algorithm : {kTree, kScan}) {
        IndexOptions index{.metric = metric, .algorithm = algorithm, .box = box};
        if (metric == Metric::kMinkowski) index.p = 3;
        for (const int64_t d : {2, 45}) {
          Check(client_, Make(DataKind::kLattice, 600, 33, d), 10, index);
          Check(client_, Make(DataKind::kNormal, 600, 33, d, kDouble), 10, index);
          Check(client_, WithResiduals(600, 33, d), 10, index);
        }
      }
    }
  }
}

}  // namespace
}  // namespace clserve
