// Whatever the data, the kernels, the batch or the memory, a search gives the bits of a naive scan.

#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "kernels/knn/shuffle.h"
#include "reference/knn.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

constexpr Metric kAllMetrics[] = {Metric::kEuclidean, Metric::kSquaredEuclidean, Metric::kCosine,
                                  Metric::kInnerProduct};

struct Case {
  DataKind kind = DataKind::kNormal;
  int64_t n = 0;
  int64_t m = 0;
  int64_t d = 0;
  int64_t k = 0;
  Metric metric = Metric::kEuclidean;
  DataType type = DataType::kFloat32;
  Algorithm algorithm = Algorithm::kBruteForce;
  // Sets max_distance to that of the first query's middle neighbour.
  bool limited = false;

  std::string ToString() const {
    return absl::StrCat(NameOf(kind), " ", NameOf(type), " n=", n, " m=", m, " d=", d, " k=", k,
                        " metric=", static_cast<int>(metric),
                        " algorithm=", static_cast<int>(algorithm), limited ? " limited" : "");
  }
};

// Searches an index of `data`, and returns how many queries were rescanned.
int64_t CheckData(const Client& client, const Case& test, const KnnData& data) {
  SCOPED_TRACE(test.ToString());
  KnnOptions options{test.k};
  if (test.limited && test.metric != Metric::kInnerProduct) {
    options.max_distance =
        reference::Knn(data.points, data.queries, options, test.metric).distances.At(test.k / 2);
  }
  const absl::StatusOr<Index> index =
      client.CreateIndex(data.points, {.options = {test.metric, test.algorithm}});
  const absl::StatusOr<KnnResult> result =
      index.ok() ? client.Knn(*index, data.queries, options) : index.status();
  EXPECT_OK(result);
  if (!result.ok()) return 0;
  EXPECT_TRUE(MatchesNaiveScan(*result, data, options, test.metric));
  // The first search of an index takes the coarse screen, and the second whichever is then best.
  const absl::StatusOr<KnnResult> again = client.Knn(*index, data.queries, options);
  EXPECT_TRUE(again.ok() && SameTensor(again->indices.tensor(), result->indices.tensor()) &&
              SameTensor(again->distances.tensor(), result->distances.tensor()));
  return result->rescanned_queries;
}

int64_t Check(const Client& client, const Case& test) {
  Random random(test.n * 31 + test.m * 7 + test.d + test.k);
  return CheckData(client, test, MakeKnnData(random, test.kind, test.type, test.n, test.m, test.d));
}

template <typename T, size_t kCount>
T AnyOf(Random& random, const T (&choices)[kCount]) {
  return choices[RandomInt(random, 0, kCount - 1)];
}

class KnnPropertyTest : public testing::TestWithParam<KernelVariant> {
 protected:
  // A server of the same variant that has little memory.
  static ServerOptions Cramped(size_t budget_bytes, std::optional<size_t> max_buffer_bytes = {}) {
    ServerOptions options = TestOptions();
    options.device = GetParam().device;
    options.device.budget_bytes = budget_bytes;
    options.device.max_buffer_bytes = max_buffer_bytes;
    return options;
  }

  const Client& client_ = SharedClient(GetParam());
};

// Small enough for Oclgrind.
using KnnKernelTest = KnnPropertyTest;
using KnnLongTest = KnnPropertyTest;

INSTANTIATE_TEST_SUITE_P(Variants, KnnPropertyTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, KnnKernelTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, KnnLongTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());

TEST_P(KnnKernelTest, ScalesAndScreensAndScans) {
  EXPECT_EQ(Check(client_, {.n = 515, .m = 2, .d = 3, .k = 3, .metric = Metric::kCosine}), 0);
}

TEST_P(KnnPropertyTest, CombinesTheRunsOfALoneQuery) {
  Check(client_, {.n = 3001, .m = 1, .d = 33, .k = 760});
}

TEST_P(KnnKernelTest, MergesLongRuns) { Check(client_, {.n = 2100, .m = 1, .d = 1, .k = 2050}); }

TEST_P(KnnPropertyTest, EveryKindOfData) {
  Random random(1);
  for (const DataKind kind : kAllDataKinds) {
    for (const Metric metric : kAllMetrics) {
      Check(client_, {.kind = kind,
                      .n = RandomInt(random, 512, 3000),
                      .m = AnyOf(random, {1, 7, 65}),
                      .d = AnyOf(random, {1, 3, 16, 33, 44, 131}),
                      .k = AnyOf(random, {1, 10, 100}),
                      .metric = metric,
                      .limited = RandomInt(random, 0, 3) == 0});
    }
  }
}

TEST_P(KnnPropertyTest, Float64) {
  for (const DataKind kind : kAllDataKinds) {
    const int64_t d = static_cast<int>(kind) % 2 == 0 ? 5 : 36;
    Check(client_, {kind, 1500, 7, d, 10, Metric::kEuclidean, DataType::kFloat64});
  }
}

TEST_P(KnnPropertyTest, SizesAroundTheTiles) {
  for (const int64_t n : {1, 2, 127, 128, 129, 1023, 1025})
    Check(client_, {.n = n, .m = 5, .d = 3, .k = 1});
  for (const int64_t m : {63, 64, 127, 129, 257, 1031})
    Check(client_, {.n = 601, .m = m, .d = 3, .k = 4});
  Check(client_, {.n = 601, .m = 129, .d = 131, .k = 4});
  Check(client_, {.n = 129, .m = 256, .d = 3, .k = 32});
}

// A CPU takes these in batches. Neither they nor the points come out even.
TEST_P(KnnPropertyTest, ManyQueriesForFewPoints) {
  Random random(8);
  for (const DataKind kind : kAllDataKinds) {
    for (const Metric metric : {Metric::kEuclidean, Metric::kInnerProduct}) {
      for (const DataType type : {DataType::kFloat32, DataType::kFloat64}) {
        const int64_t n = AnyOf(random, {1, 7, 16, 101});
        Check(client_, {.kind = kind,
                        .n = n,
                        .m = RandomInt(random, 90, 130),
                        .d = AnyOf(random, {1, 17, 32, 33, 48, 101}),
                        .k = RandomInt(random, 1, std::min<int64_t>(n, 12)),
                        .metric = metric,
                        .type = type,
                        .limited = RandomInt(random, 0, 1) == 0});
      }
    }
  }
}

TEST_P(KnnKernelTest, ScansInBatches) { Check(client_, {.n = 9, .m = 35, .d = 33, .k = 2}); }

TEST_P(KnnPropertyTest, AnyK) {
  for (const int64_t k : {20, 21, 256, 257, 1024, 1025, 2048, 2049, 3000, 3001, 12000}) {
    Check(client_, {.n = 12000, .m = 3, .d = 3, .k = k, .limited = k == 2049});
  }
  Check(client_, {DataKind::kLattice, 12000, 3, 3, 1500});
}

TEST_P(KnnPropertyTest, TheScreenCopesWithoutAScan) {
  for (const DataKind kind : {DataKind::kNormal, DataKind::kClustered, DataKind::kSorted,
                              DataKind::kOffset, DataKind::kMixedScales}) {
    EXPECT_EQ(Check(client_, {kind, 8000, 20, 16, 10}), 0) << NameOf(kind);
  }
  // The query that is itself far out may need one, and no other.
  EXPECT_LE(Check(client_, {DataKind::kOutlier, 8000, 20, 16, 10}), 1);
}

// The points all differ, but by too little to change a sum.
TEST_P(KnnPropertyTest, ListsThatOverflowAreFinishedByAScan) {
  Random random(5);
  constexpr int64_t kCount = 60000;
  KnnData data = MakeKnnData(random, DataKind::kDuplicated, DataType::kFloat32, kCount, 9, 3);
  for (int64_t row = 0; row < kCount; ++row) data.points.As<float>()[row * 3] = 1e-15 * row;
  for (const int64_t k : {10, 1100}) EXPECT_GT(CheckData(client_, {.k = k}, data), 0) << k;
}

// In so many dimensions, the zeros are nearer to most queries than any other point.
TEST_P(KnnPropertyTest, CopiesOfARowNeedNoScan) {
  Random random(6);
  constexpr int64_t kCount = 12000;
  constexpr int64_t kD = 44;
  KnnData data = MakeKnnData(random, DataKind::kNormal, DataType::kFloat32, kCount, 70, kD);
  for (int64_t row = 1; row < kCount; row += 3) {
    for (float& value : data.points.As<float>().subspan(row * kD, kD)) value *= 0;
  }
  for (const int64_t k : {1, 10, 300}) EXPECT_EQ(CheckData(client_, {.k = k}, data), 0) << k;
  for (const Metric metric : kAllMetrics) {
    EXPECT_EQ(Check(client_, {DataKind::kDuplicated, 60000, 40, 3, 10, metric}), 0);
  }
}

TEST_P(KnnPropertyTest, AnIndexHidesOnlyTheCopiesThatEachKCanSpare) {
  Random random(7);
  const KnnData data = MakeKnnData(random, DataKind::kDuplicated, DataType::kFloat64, 60000, 40, 3);
  ASSERT_OK_AND_ASSIGN(
      const Index index,
      client_.CreateIndex(data.points, {.options = {.algorithm = Algorithm::kBruteForce}}));
  for (const int64_t k : {2, 100, 1}) {
    ASSERT_OK_AND_ASSIGN(const KnnResult result, client_.Knn(index, data.queries, {k}));
    EXPECT_TRUE(MatchesNaiveScan(result, data, {k})) << k;
    EXPECT_EQ(result.rescanned_queries, 0) << k;
  }
}

// The screen's first sample is the same for all points of one count, so a guess can be made to
// fail: the points in the sample, and no others, are near the query.
TEST_P(KnnPropertyTest, AWrongGuessIsTriedAgainWithoutOne) {
  constexpr uint32_t kCount = 4000;
  std::vector<float> line(kCount);
  std::iota(line.begin(), line.end(), 1000);
  for (uint32_t position = 0; position < 64; ++position) {
    line[knn::ShuffledRow(position, kCount)] = position;
  }
  const KnnData data = {Tensor::Of({kCount, 1}, line), Tensor::Of<float>({1, 1}, {0})};
  EXPECT_EQ(CheckData(client_, {.k = 100}, data), 0);
}

// The second try keeps all of a large k from its first round on, which has fewer points than that.
TEST_P(KnnPropertyTest, AWrongGuessForAKBeyondLocalMemory) {
  constexpr uint32_t kCount = 14000;
  std::vector<double> line(kCount);
  std::iota(line.begin(), line.end(), 1000);
  for (uint32_t position = 0; position < 64; ++position) {
    line[knn::ShuffledRow(position, kCount)] = position;
  }
  CheckData(client_, {.k = 2049}, {Tensor::Of({kCount, 1}, line), Tensor::Of<double>({1, 1}, {0})});
}

// Neighbours differ by less than the screen's rounding, at sizes where float16 would fail outright.
TEST_P(KnnPropertyTest, NearTiesAtExtremeSizes) {
  Random random(2);
  std::normal_distribution<double> normal;
  constexpr int64_t kCount = 2000;
  constexpr int64_t kD = 40;
  for (const double size : {1e-15, 1.0, 1e16}) {
    std::vector<float> shell(kCount * kD);
    for (int64_t i = 0; i < kCount * kD; ++i) {
      const double side = i / kD % 20 == 0 ? 1 : -3 * std::abs(normal(random));
      shell[i] = size * (side + 1e-4 * normal(random));
    }
    const KnnData data = {Tensor::Of({kCount, kD}, shell),
                          Tensor::Of({3, kD}, std::vector(&shell[0], &shell[3 * kD]))};
    for (const Metric metric : {Metric::kEuclidean, Metric::kInnerProduct}) {
      EXPECT_EQ(CheckData(client_, {.k = 10, .metric = metric}, data), 0) << size;
    }
  }
}

// Far points set a scale at which integers round all the others to zero, and floats do not.
TEST_P(KnnPropertyTest, TheFineScreenFinishesWhatTheCoarseOneCannot) {
  Random random(4);
  constexpr int64_t kCount = 6000;
  constexpr int64_t kD = 33;
  KnnData data = MakeKnnData(random, DataKind::kNormal, DataType::kFloat32, kCount, 40, kD);
  for (int64_t row = 0; row < kCount; row += 5) data.points.As<float>()[row * kD] = 1e5;
  for (int64_t row = 0; row < 40; ++row) data.queries.As<float>()[row * kD] = 0;
  EXPECT_EQ(CheckData(client_, {.k = 10}, data), 0);
}

// Here no float16 could tell apart the points of a cluster, which are too many for a list.
TEST_P(KnnPropertyTest, TightClustersNeedNoScan) {
  Random random(8);
  constexpr int64_t kD = 20;
  KnnData data = MakeKnnData(random, DataKind::kNormal, DataType::kFloat32, 20000, 9, kD);
  for (const Tensor& rows : {data.points, data.queries}) {
    const std::span<float> values = rows.As<float>();
    for (size_t i = 0; i < values.size(); ++i) values[i] += 7000 * std::sin(i % (3 * kD));
  }
  EXPECT_EQ(CheckData(client_, {.k = 10}, data), 0);
}

TEST_P(KnnPropertyTest, PointsLargerThanTheBudgetOrABuffer) {
  for (const ServerOptions& options : {Cramped(kMiB), Cramped(64 * kMiB, 256 * kKiB)}) {
    const TestServer server(options);
    Check(server.client(), {DataKind::kLattice, 20000, 150, 16, 20});
    Check(server.client(),
          {.n = 20000, .m = 33, .d = 16, .k = 30, .metric = Metric::kCosine, .limited = true});
    Check(server.client(), {.n = 20000, .m = 2, .d = 16, .k = 4500});
  }
}

TEST_P(KnnPropertyTest, StreamedPointsServeManyTilesOfQueries) {
  const TestServer server(Cramped(kMiB));
  for (const Algorithm algorithm : {Algorithm::kKdTree, Algorithm::kBruteForce}) {
    Check(server.client(), {.kind = DataKind::kLattice,
                            .n = 12000,
                            .m = 701,
                            .d = 3,
                            .k = 10,
                            .algorithm = algorithm});
    Check(server.client(),
          {.n = 12000, .m = 301, .d = 3, .k = 31, .algorithm = algorithm, .limited = true});
  }
}

TEST(KnnStreamingTest, CarriesIdsAndNamesRowsOfLaterPieces) {
  ServerOptions options = TestOptions();
  options.device.budget_bytes = kMiB;
  const TestServer server(options);
  constexpr int64_t kCount = 100000;
  std::vector<float> line(kCount);
  std::iota(line.begin(), line.end(), 0);
  std::vector<int64_t> ids(kCount);
  std::iota(ids.rbegin(), ids.rend(), 1);
  ASSERT_OK_AND_ASSIGN(const Index index, server.client().CreateIndex(
                                              Tensor::Of({kCount, 1}, line),
                                              {.options = {.algorithm = Algorithm::kBruteForce},
                                               .ids = Tensor::Of({kCount}, ids)}));
  ASSERT_OK_AND_ASSIGN(const KnnResult result,
                       server.client().Knn(index, Tensor::Of<float>({2, 1}, {0, 99998}), {.k = 2}));
  EXPECT_THAT(ValuesOf<int64_t>(result.indices.tensor()),
              testing::ElementsAre(100000, 99999, 2, 3));

  line[87654] = std::nanf("");
  const Tensor spoiled = Tensor::Of({kCount, 1}, line);
  EXPECT_TRUE(FailsWith(server.client().CreateIndex(spoiled), absl::StatusCode::kInvalidArgument,
                        "points: row 87654"));
  EXPECT_TRUE(FailsWith(server.client().Knn(Tensor::Of<float>({1, 1}, {0}), {}, spoiled, {}),
                        absl::StatusCode::kInvalidArgument, "queries: row 87654"));
  EXPECT_TRUE(FailsWith(server.client().Knn(index, Tensor::Of<float>({1, 1}, {0}), {.k = kCount}),
                        absl::StatusCode::kResourceExhausted, "k is 100000"));
}

// Each --gtest_random_seed gives other cases.
TEST_P(KnnLongTest, RandomCombinations) {
  Random random(GTEST_FLAG_GET(random_seed));
  const TestServer cramped(Cramped(4 * kMiB));
  for (int trial = 0; trial < 60; ++trial) {
    Case test{
        .kind = AnyOf(random, kAllDataKinds),
        .n = RandomInt(random, 1, 20000),
        .m = AnyOf(random, {1, 9, 70, 200}),
        .d = AnyOf(random, {1, 2, 10, 17, 32, 33, 64, 70, 96, 100, 128, 129, 300}),
        .metric = AnyOf(random, kAllMetrics),
        .type = AnyOf(random, {DataType::kFloat32, DataType::kFloat64}),
        .algorithm = AnyOf(random, {Algorithm::kAuto, Algorithm::kBruteForce, Algorithm::kKdTree}),
        .limited = RandomInt(random, 0, 3) == 0};
    if (test.metric == Metric::kInnerProduct) test.algorithm = Algorithm::kAuto;
    test.k = std::min<int64_t>(test.n, AnyOf(random, {1, 10, 100, 2049}));
    Check(trial % 4 == 0 ? cramped.client() : client_, test);
  }
}

TEST_P(KnnLongTest, HugeKAndLongRows) {
  EXPECT_EQ(Check(client_, {.n = 500000, .m = 3, .d = 4, .k = 100000}), 0);
  EXPECT_EQ(Check(client_, {.n = 5000, .m = 70, .d = 1536, .k = 10, .metric = Metric::kCosine}), 0);
  Check(client_, {.n = 520, .m = 2, .d = 70001, .k = 3});
}

TEST_P(KnnLongTest, AnIndexFourTimesTheBudget) {
  const TestServer server(Cramped(64 * kMiB));
  Check(server.client(), {.n = 500000, .m = 9, .d = 128, .k = 10});
}

}  // namespace
}  // namespace clserve
