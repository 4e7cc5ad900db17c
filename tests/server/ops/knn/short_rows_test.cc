// An index takes short rows where they pay, and its searches keep the bits of a naive scan.

#include "common/rows.h"
#include "kernels/knn/shuffle.h"
#include "reference/knn.h"
#include "server/server.h"
#include "tests/server/ops/knn/flat_rows.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

class ShortRowsTest : public testing::TestWithParam<KernelVariant> {
 protected:
  ShortenedSize size_;

  void Start(size_t budget_bytes) {
    ServerOptions options = TestOptions();
    options.device = GetParam().device;
    options.device.budget_bytes = size_.Budget(budget_bytes);
    server_.emplace(options);
  }

  void Create(const Tensor& points, Metric metric = Metric::kEuclidean) {
    points_ = points;
    metric_ = metric;
    if (index_) {
      ASSERT_OK(client().DeleteIndex("flat"));
    }
    ASSERT_OK_AND_ASSIGN(
        index_, client().CreateIndex(
                    points, {.name = "flat", .options = {metric, Algorithm::kBruteForce}}));
  }

  // Returns how many queries were rescanned.
  int64_t ExpectExact(const Tensor& queries, const KnnOptions& options = {10}) {
    const KnnResult result = client().Knn(*index_, queries, options).value();
    EXPECT_TRUE(MatchesNaiveScan(result, {points_, queries}, options, metric_));
    return result.rescanned_queries;
  }

  Residence Held() const { return client().GetIndex("flat").value().residences.at(0); }

  bool HasTensorCores() const {
    return GetParam().device.emulate_tensor_cores || GetParam().name == "native";
  }

  // Whether the index's screens are smaller than any of full rows.
  bool HasOnlyShortRows() const {
    const Residence held = Held();
    const size_t code_bytes = HasTensorCores() ? 1 : 2;
    return held.bytes - held.full_rows * size_.d * SizeOf(points_.spec.dtype) <
           held.searchable_rows * size_.d * code_bytes;
  }

  const Index& index() const { return *index_; }
  const Client& client() const { return server_->client(); }

  Random random_{14};

 private:
  std::optional<TestServer> server_;
  std::optional<Index> index_;
  Tensor points_;
  Metric metric_ = Metric::kEuclidean;
};

// These need many queries, for which the GPU's shape is slow on a CPU.
using ShortRowsOfManyQueriesTest = ShortRowsTest;

INSTANTIATE_TEST_SUITE_P(Variants, ShortRowsTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, ShortRowsOfManyQueriesTest,
                         testing::Values(KernelVariants().front()),
                         testing::PrintToStringParamName());

TEST_P(ShortRowsTest, EveryMetricUsesThemDespiteAnOutlier) {
  Start(512 * kMiB);
  const Tensor points = FlatRows<float>(random_, size_.count, size_.d);
  // This row is in the sample that the axes come from.
  for (float& value :
       points.As<float>().subspan(knn::ShuffledRow(70, size_.count) * size_.d, size_.d))
    value *= 1e12F;
  for (const Metric metric : {Metric::kEuclidean, Metric::kCosine, Metric::kInnerProduct}) {
    SCOPED_TRACE(static_cast<int>(metric));
    Create(points, metric);
    EXPECT_EQ(ExpectExact(FlatRows<float>(random_, 5, size_.d)), 0);
    EXPECT_TRUE(HasOnlyShortRows());
    // These lie across the points' flat, where short rows tell few points apart.
    ExpectExact(FlatRows<float>(random_, 3, size_.d, {.number = 1, .scale = 100}));
  }
}

TEST_P(ShortRowsTest, NormalDataKeepsItsFullRows) {
  Start(512 * kMiB);
  Create(RandomNormal(random_, {DataType::kFloat32, {size_.count, size_.d}}));
  EXPECT_FALSE(HasOnlyShortRows());
}

// Rounding these queries to float32 would change their neighbours.
TEST_P(ShortRowsTest, QueriesWithResiduals) {
  Start(512 * kMiB);
  const Flat flat{.dimensions = 3, .noise = 0, .scale = 20, .offset = 5e6};
  Create(FlatRows<float>(random_, size_.count, size_.d, flat));
  EXPECT_TRUE(HasOnlyShortRows());
  ExpectExact(FlatRows<double>(random_, 9, size_.d, flat));
}

TEST_P(ShortRowsTest, FetchedRowsAndQueriesThatShortRowsDoNotSuit) {
  if (size_.on_gpu)
    GTEST_SKIP() << "a GPU spends too little of such a search in the screen to shorten rows";
  // There is room for the screens of full rows, and little more.
  const size_t budget = (GetParam().device.emulate_tensor_cores ? 20 : 36) * kMiB;
  Start(budget);
  Create(FlatRows<float>(random_, size_.count, size_.d, {.noise = 0.05}));
  EXPECT_EQ(Held().searchable_rows, size_.count);
  EXPECT_LT(Held().full_rows, size_.count);
  EXPECT_EQ(ExpectExact(FlatRows<float>(random_, 5, size_.d, {.noise = 0.05})), 0);
  EXPECT_TRUE(HasOnlyShortRows());
  // This leaves no spare room. Many short rows pass for the next queries, so rather than stream the
  // points for them, the index replaces its short rows with full ones.
  ASSERT_OK_AND_ASSIGN(const RemoteTensor ballast,
                       client().Upload(RandomBits(
                           random_, {DataType::kUint8, {static_cast<int64_t>(budget / 10 * 7)}})));
  EXPECT_EQ(
      ExpectExact(FlatRows<float>(random_, 5, size_.d, {.number = 1, .noise = 1, .scale = 2})), 0);
}

// The searches repeat a few queries, so that the naive scan is short.
TEST_P(ShortRowsOfManyQueriesTest, SmallIndexesAndStreamedPointsGetThemWhenTheyPay) {
  constexpr int64_t kDistinct = 8;
  const Tensor distinct = FlatRows<float>(random_, kDistinct, size_.d);
  std::vector<float> repeated;
  for (int i = 0; i < 5000; ++i) std::ranges::copy(distinct.As<float>(), back_inserter(repeated));
  const Tensor queries = Tensor::Of({std::ssize(repeated) / size_.d, size_.d}, repeated);

  Start(144 * kMiB);
  // A GPU spends too little time in the screen of so small an index to gain from short rows.
  if (!size_.on_gpu) {
    Create(FlatRows<float>(random_, 20'000, size_.d));
    ExpectExact(distinct);
    EXPECT_FALSE(HasOnlyShortRows());
    ASSERT_OK(client().Knn(index(), queries, {1}));
    EXPECT_TRUE(HasOnlyShortRows());
    EXPECT_EQ(ExpectExact(distinct), 0);
  }

  // These do not fit the device, and each piece that is streamed has axes of its own.
  const Tensor points = FlatRows<float>(random_, size_.count, size_.d);
  ASSERT_OK_AND_ASSIGN(const KnnResult result,
                       client().Knn(points, {.algorithm = Algorithm::kBruteForce}, queries, {2}));
  const Tensor expected = reference::Knn(points, distinct, {2}).indices;
  for (int64_t first = 0; first < queries.spec.shape[0]; first += kDistinct) {
    ASSERT_TRUE(SameTensor(RowsOf(result.indices.tensor(), first, kDistinct), expected)) << first;
  }
}

}  // namespace
}  // namespace clserve
