// An index builds its tree on short rows where they pay, within the memory that it plans, and its
// searches keep the bits of a naive scan.

#include "kernels/knn/shuffle.h"
#include "tests/server/ops/knn/filtered_index.h"
#include "tests/server/ops/knn/flat_rows.h"

namespace clserve {
namespace {

constexpr int64_t kCount = 20'000;
constexpr int64_t kColumns = 75;
constexpr Flat kFlat{.dimensions = 4};

class ShortTreeTest : public FilteredIndexTest {
 protected:
  void SetUp() override { Open(256 * kMiB); }

  Tensor Rows(int64_t count, const Flat& flat = kFlat) {
    return FlatRows<float>(random_, count, kColumns, flat);
  }

  void Create(const Tensor& points, Metric metric = Metric::kEuclidean) {
    MakeIndex({points}, {points.spec.shape[0]}, {metric, Algorithm::kKdTree});
  }

  void ExpectExact(const Tensor& queries, const TestFilter& filter = {}) {
    data_.queries = queries;
    FilteredIndexTest::ExpectExact(filter, 10);
  }

  // What the index holds for each row, beside the row itself and its id.
  size_t TreeBytesPerRow() const {
    const TensorSpec& spec = data_.points.spec;
    return (HeldBytes() - spec.bytes()) / spec.shape[0] - sizeof(int64_t);
  }

  bool HasShortTree() const {
    return TreeBytesPerRow() > 8 * sizeof(float) && TreeBytesPerRow() < kColumns * sizeof(float);
  }
};

INSTANTIATE_TEST_SUITE_P(, ShortTreeTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

TEST_P(ShortTreeTest, BothMetricsUseItDespiteAnOutlier) {
  const Tensor points = Rows(kCount);
  // This row is in the sample that the axes come from.
  for (float& value :
       points.As<float>().subspan(knn::ShuffledRow(70, kCount) * kColumns, kColumns)) {
    value *= 1e12F;
  }
  for (const Metric metric : {Metric::kEuclidean, Metric::kCosine}) {
    Create(points, metric);
    EXPECT_TRUE(HasShortTree());
    ExpectExact(Rows(9));
    // These lie across the points' flat, so they give up and brute force finishes them.
    ExpectExact(Rows(3, {.number = 1, .scale = 100}));
  }
}

TEST_P(ShortTreeTest, NormalDataAndOtherMetricsKeepTheirFullRows) {
  Create(RandomNormal(random_, {DataType::kFloat32, {kCount, kColumns}}));
  EXPECT_GT(TreeBytesPerRow(), kColumns * sizeof(float));
  Create(Rows(kCount), Metric::kManhattan);
  EXPECT_GT(TreeBytesPerRow(), kColumns * sizeof(float));
}

TEST_P(ShortTreeTest, PointsOfNarrowTypes) {
  for (const DataType type : {DataType::kUint8, DataType::kFloat16}) {
    Create(Converted(Rows(kCount), type, 20, 128));
    EXPECT_TRUE(HasShortTree());
    ExpectExact(Converted(Rows(9), type, 20, 128));
  }
}

// Rounding these queries to float32 would change their neighbours.
TEST_P(ShortTreeTest, QueriesWithResiduals) {
  const Flat flat{.dimensions = 4, .noise = 0, .scale = 5, .offset = 5e6};
  Create(Rows(kCount, flat));
  EXPECT_TRUE(HasShortTree());
  ExpectExact(FlatRows<double>(random_, 40, kColumns, flat));
}

TEST_P(ShortTreeTest, FiltersAndDeletions) {
  const Tensor points = Rows(kCount);
  // The first rows lie around the queries, and the others to one side of them.
  for (int64_t row = kCount / 2; row < kCount; ++row) points.As<float>()[row * kColumns] += 30;
  Create(points);
  EXPECT_TRUE(HasShortTree());
  const Tensor queries = Rows(9);
  ExpectExact(queries, Scattered(900));
  KeepLive([](int64_t row) { return row % 7 != 0; });
  ExpectExact(queries, DenyingEvery(9, kCount));
  KeepLive([](int64_t row) { return row >= kCount / 2; });
  // The later searches can use boxes that fit the live rows.
  for (int i = 0; i < 3; ++i) ExpectExact(queries);
}

// The second segment is searched within the distances that the first has found.
TEST_P(ShortTreeTest, RowsAddedLaterFromAnotherFlat) {
  const Flat other{.number = 1, .dimensions = 4};
  const Tensor points = Rows(2 * kCount, other);
  std::ranges::copy(Rows(kCount).As<float>(), points.As<float>().begin());
  MakeIndex({points}, {kCount, 2 * kCount}, {.algorithm = Algorithm::kKdTree});
  EXPECT_TRUE(HasShortTree());
  ExpectExact(Rows(5));
  ExpectExact(Rows(5, other));
}

TEST_P(ShortTreeTest, ALimitOnTheDistanceAndARadiusSearch) {
  const Client& client = SharedClient(GetParam());
  const KnnData data = {Rows(kCount), Rows(9)};
  ASSERT_OK_AND_ASSIGN(
      const Index index,
      client.CreateIndex(data.points, {.options = {.algorithm = Algorithm::kKdTree}}));
  const double limit = reference::Knn(data.points, data.queries, {5}).distances.As<float>()[4];
  ASSERT_OK_AND_ASSIGN(const KnnResult result, client.Knn(index, data.queries, {10, limit}));
  EXPECT_TRUE(MatchesNaiveScan(result, data, {10, limit}));
  // This needs a tree of full rows.
  ASSERT_OK_AND_ASSIGN(const RadiusResult within, client.Radius(index, data.queries, {limit}));
  EXPECT_EQ(within.offsets.tensor().As<int64_t>()[1], 5);
}

}  // namespace
}  // namespace clserve
