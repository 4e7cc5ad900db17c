// Wherever an index's rows are and whatever their type, a search gives the bits of a naive scan.

#include <cmath>

#include "absl/strings/str_cat.h"
#include "server/server.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

class KnnMemoryTest : public testing::TestWithParam<KernelVariant> {
 protected:
  // A server whose device has room for the screens of kCount rows of kD float32, but not for the
  // rows.
  static constexpr int64_t kCount = 25000;
  static constexpr int64_t kD = 100;
  static ServerOptions Cramped() {
    ServerOptions options = TestOptions();
    options.device = GetParam().device;
    options.device.budget_bytes = 14 * kMiB;
    return options;
  }

  static void ExpectExact(const Client& client, const Index& index, const KnnData& data,
                          const KnnOptions& options, Metric metric = Metric::kEuclidean) {
    ASSERT_OK_AND_ASSIGN(const KnnResult result, client.Knn(index, data.queries, options));
    EXPECT_TRUE(MatchesNaiveScan(result, data, options, metric)) << "k=" << options.k;
  }

  Random random_{13};
};

// Small enough for Oclgrind.
using OwnTypeKnnKernelTest = KnnMemoryTest;

INSTANTIATE_TEST_SUITE_P(Variants, KnnMemoryTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, OwnTypeKnnKernelTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

TEST_P(OwnTypeKnnKernelTest, BytesOfAnOddLength) {
  KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 131, 2, 37);
  data.points = Converted(data.points, DataType::kUint8, 20, 128);
  const Client& client = SharedClient(GetParam());
  ASSERT_OK_AND_ASSIGN(const Index index, client.CreateIndex(data.points));
  ExpectExact(client, index, data, {2});
}

TEST_P(KnnMemoryTest, RowsAreSearchedInTheirOwnType) {
  const Client& client = SharedClient(GetParam());
  for (const DataType type : {DataType::kUint8, DataType::kFloat16}) {
    // The first three go through a screen, the next in batches on a CPU, and the last through a
    // tree.
    for (const auto& [n, m, d] :
         {std::array{2000, 9, 5}, {2000, 9, 37}, {2000, 9, 48}, {21, 100, 37}, {2000, 9, 3}}) {
      SCOPED_TRACE(absl::StrCat(NameOf(type), " n=", n, " d=", d));
      KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, n, m, d);
      data = {Converted(data.points, type, 20, 128),
              Converted(data.queries, DataType::kFloat32, 20, 128)};
      const Algorithm algorithm = d == 3 ? Algorithm::kKdTree : Algorithm::kBruteForce;
      ASSERT_OK_AND_ASSIGN(const Index index,
                           client.CreateIndex(data.points, {.options = {.algorithm = algorithm}}));
      ExpectExact(client, index, data, {3});
    }
  }
}

TEST_P(KnnMemoryTest, CandidatesAreFetchedWhenRowsDoNotFit) {
  const TestServer server(Cramped());
  const KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, kCount, 70, kD);
  for (const Metric metric : {Metric::kEuclidean, Metric::kCosine, Metric::kInnerProduct}) {
    SCOPED_TRACE(static_cast<int>(metric));
    ASSERT_OK_AND_ASSIGN(
        const Index index,
        server.client().CreateIndex(data.points, {.name = "fetched", .options = {metric}}));
    ASSERT_OK_AND_ASSIGN(const IndexInfo info, server.client().GetIndex("fetched"));
    ASSERT_EQ(info.residences.size(), 1);
    EXPECT_EQ(info.residences[0].searchable_rows, kCount);
    EXPECT_LT(info.residences[0].full_rows, kCount / 2);
    EXPECT_EQ(info.host_bytes, 0);
    ASSERT_OK_AND_ASSIGN(const KnnResult result, server.client().Knn(index, data.queries, {10}));
    EXPECT_TRUE(MatchesNaiveScan(result, data, {10}, metric));
    EXPECT_EQ(result.rescanned_queries, 0);
    EXPECT_OK(server.client().DeleteIndex("fetched"));
  }
}

TEST_P(KnnMemoryTest, PointsThatFitTheDeviceDoNotCrowdOutTheirScreens) {
  const TestServer server(Cramped());
  const KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, kCount, 3, kD);
  ASSERT_OK_AND_ASSIGN(const RemoteTensor points, server.client().Upload(data.points));
  ASSERT_OK_AND_ASSIGN(const Index index, server.client().CreateIndex(points));
  ExpectExact(server.client(), index, data, {10});
  ASSERT_OK_AND_ASSIGN(const IndexInfo info, server.client().GetIndex(index.info.name));
  EXPECT_EQ(info.residences.at(0).searchable_rows, kCount);
  EXPECT_GE(info.host_bytes, data.points.data.size());
}

// These overflow the lists or need more than one fetch can hold, so the rows are streamed as well.
TEST_P(KnnMemoryTest, AwkwardSearchesOfRowsThatDoNotFit) {
  const TestServer server(Cramped());
  for (const DataKind kind : {DataKind::kDuplicated, DataKind::kSorted, DataKind::kOutlier}) {
    SCOPED_TRACE(NameOf(kind));
    const KnnData data = MakeKnnData(random_, kind, DataType::kFloat32, kCount, 3, kD);
    ASSERT_OK_AND_ASSIGN(const Index index, server.client().CreateIndex(data.points));
    for (const int64_t k : {1, 100, 3000}) ExpectExact(server.client(), index, data, {k});
  }
}

TEST_P(KnnMemoryTest, CopiesOfARowNeedNoScanThoughTheRowsDoNotFit) {
  const TestServer server(Cramped());
  const KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, kCount, 20, kD);
  for (int64_t row = 1; row < kCount; row += 3) {
    for (float& value : data.points.As<float>().subspan(row * kD, kD)) value *= 0;
  }
  ASSERT_OK_AND_ASSIGN(const Index index, server.client().CreateIndex(data.points));
  ASSERT_OK_AND_ASSIGN(const KnnResult result, server.client().Knn(index, data.queries, {10}));
  EXPECT_TRUE(MatchesNaiveScan(result, data, {10}));
  EXPECT_EQ(result.rescanned_queries, 0);
}

TEST_P(KnnMemoryTest, TreesStayWhereTheRowsAndScreensWouldNotFitBesideThem) {
  const TestServer server(Cramped());
  const KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 250000, 5, 3);
  ASSERT_OK_AND_ASSIGN(
      const Index index,
      server.client().CreateIndex(data.points,
                                  {.name = "trees", .options = {.algorithm = Algorithm::kKdTree}}));
  for (const int64_t k : {10, 20000}) ExpectExact(server.client(), index, data, {k});
  ExpectExact(server.client(), index, data, {10});
  ASSERT_OK_AND_ASSIGN(const IndexInfo info, server.client().GetIndex("trees"));
  EXPECT_GT(info.residences.at(0).searchable_rows, 200000);
}

TEST_P(KnnMemoryTest, ABadRowIsNamedThoughItNeverStaysOnTheDevice) {
  const TestServer server(Cramped());
  const Tensor points = RandomNormal(random_, {DataType::kFloat32, {kCount, kD}});
  points.As<float>()[24321 * kD + 7] = std::nanf("");
  EXPECT_TRUE(FailsWith(server.client().CreateIndex(points), absl::StatusCode::kInvalidArgument,
                        "points: row 24321 has a NaN"));
}

TEST(KeptResultsTest, StayOnTheDeviceWhenItHasRoom) {
  ServerOptions options = TestOptions();
  options.device.budget_bytes = 64 * kMiB;
  TestServer server(options);
  Random random(14);
  const KnnData data = MakeKnnData(random, DataKind::kNormal, DataType::kFloat32, 100, 20000, 3);
  ASSERT_OK_AND_ASSIGN(const Index index, server.client().CreateIndex(data.points));
  const size_t host_before = server.server().Readings().host_used_bytes;
  // The results are several times the memory of a page of queries.
  ASSERT_OK_AND_ASSIGN(const KnnResult result,
                       server.client().Knn(index, data.queries, {64}, {.keep = true}));
  EXPECT_LT(server.server().Readings().host_used_bytes - host_before, kMiB);
  EXPECT_GT(server.server().Readings().devices[0].used_bytes, 20000 * 64 * 12);

  // So are those of rows that are their own queries.
  ASSERT_OK_AND_ASSIGN(const KnnResult graph,
                       server.client().Knn(data.queries, {}, kOwnRows, {16}, {.keep = true}));
  EXPECT_LT(server.server().Readings().host_used_bytes - host_before, kMiB);
}

}  // namespace
}  // namespace clserve
