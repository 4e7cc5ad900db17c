// What a search answers and refuses, on cases small enough to work out by hand.

#include <cmath>
#include <limits>
#include <numeric>

#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

using testing::ElementsAre;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();
const IndexOptions kBrute = {.algorithm = Algorithm::kBruteForce};

IndexOptions BruteForceBy(Metric metric) { return {metric, Algorithm::kBruteForce}; }

template <typename T = float>
Tensor Matrix(int64_t d, std::vector<T> values) {
  const int64_t rows = values.size() / d;
  return Tensor::Of({rows, d}, std::move(values));
}

std::vector<int64_t> IndicesOf(const KnnResult& result) {
  return ValuesOf<int64_t>(result.indices.tensor());
}

template <typename T = float>
std::vector<T> DistancesOf(const KnnResult& result) {
  return ValuesOf<T>(result.distances.tensor());
}

class KnnRulesTest : public testing::TestWithParam<KernelVariant> {
 protected:
  const Client& client_ = SharedClient(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Variants, KnnRulesTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

TEST_P(KnnRulesTest, FarFromTheOriginTheBatchChangesNothing) {
  const Tensor points = Matrix<float>(1, {1e6 + 3, 1e6 + 2, 1e6 + 1});
  for (const int copies : {1, 20000}) {
    ASSERT_OK_AND_ASSIGN(
        const KnnResult result,
        client_.Knn(points, kBrute, Matrix(1, std::vector<float>(copies, 1e6)), {.k = 3}));
    std::vector<int64_t> indices;
    std::vector<float> distances;
    for (int copy = 0; copy < copies; ++copy) {
      indices.insert(indices.end(), {2, 1, 0});
      distances.insert(distances.end(), {1, 2, 3});
    }
    EXPECT_EQ(IndicesOf(result), indices);
    EXPECT_EQ(DistancesOf(result), distances);
  }
}

TEST_P(KnnRulesTest, TiesGoToTheLowerRow) {
  const Tensor points = Matrix(2, {1, 0, 0, 1, -1, 0, 0, -1});
  std::vector<int64_t> expected;
  for (int64_t k = 1; k <= 4; ++k) {
    expected.push_back(k - 1);
    ASSERT_OK_AND_ASSIGN(const KnnResult result,
                         client_.Knn(points, kBrute, Matrix(2, {0, 0}), {k}));
    EXPECT_EQ(IndicesOf(result), expected);
  }
}

TEST_P(KnnRulesTest, KMayBeEveryPoint) {
  std::vector<float> line(5000);
  std::iota(line.begin(), line.end(), 0);
  ASSERT_OK_AND_ASSIGN(const KnnResult result,
                       client_.Knn(Matrix(1, line), kBrute, Matrix(1, {0}), {.k = 5000}));
  EXPECT_EQ(IndicesOf(result), std::vector<int64_t>(line.begin(), line.end()));
  EXPECT_EQ(DistancesOf(result), line);
}

TEST_P(KnnRulesTest, NamesTheFirstRowWithANan) {
  std::vector<float> values(100 * 3, 1);
  values[57 * 3 + 2] = values[80 * 3] = kNan;
  EXPECT_TRUE(FailsWith(client_.Knn(Matrix(3, values), kBrute, Matrix(3, {0, 0, 0}), {}),
                        absl::StatusCode::kInvalidArgument, "points: row 57 has a NaN"));
  EXPECT_TRUE(FailsWith(client_.Knn(Matrix(3, {0, 0, 0}), kBrute, Matrix(3, values), {}),
                        absl::StatusCode::kInvalidArgument, "queries: row 57 has a NaN"));
}

// So many queries are checked where they lie, and not copied.
TEST_P(KnnRulesTest, NamesTheRowWithANanAmongVeryManyQueries) {
  constexpr int64_t kD = 1024;
  std::vector<float> values((1 << 14) * kD, 1);
  const Tensor points = Matrix(kD, std::vector<float>(kD, 0));
  ASSERT_OK_AND_ASSIGN(const KnnResult result, client_.Knn(points, kBrute, Matrix(kD, values), {}));
  EXPECT_THAT(ValuesOf<float>(result.distances.tensor()), testing::Each(32));
  values[9000 * kD + 5] = kNan;
  EXPECT_TRUE(FailsWith(client_.Knn(points, kBrute, Matrix(kD, values), {}),
                        absl::StatusCode::kInvalidArgument, "queries: row 9000 has a NaN"));
}

TEST_P(KnnRulesTest, NamesTheFirstRowWhateverItsFault) {
  const auto refuses = [&](Metric metric, float tenth, float fiftieth, const char* message) {
    std::vector<float> values(100, 1);
    values[10] = tenth;
    values[50] = fiftieth;
    return FailsWith(client_.Knn(Matrix(1, values), BruteForceBy(metric), Matrix(1, {1}), {}),
                     absl::StatusCode::kInvalidArgument, message);
  };
  EXPECT_TRUE(refuses(Metric::kCosine, 0, kNan, "row 10 is all zeros"));
  EXPECT_TRUE(refuses(Metric::kCosine, kNan, 0, "row 10 has a NaN"));
  EXPECT_TRUE(refuses(Metric::kEuclidean, 1e30, kNan, "row 10 has a value beyond"));
}

TEST(KnnMetricsTest, EachReportsItsOwnDistance) {
  const auto search = [](Metric metric) {
    return SharedClient().Knn(Matrix(2, {4, 4, 0, 2, -2, 0, 5, 0}), BruteForceBy(metric),
                              Matrix(2, {1, 0}), {.k = 4});
  };
  ASSERT_OK_AND_ASSIGN(const KnnResult euclidean, search(Metric::kEuclidean));
  EXPECT_THAT(IndicesOf(euclidean), ElementsAre(1, 2, 3, 0));
  EXPECT_THAT(DistancesOf(euclidean), ElementsAre(std::sqrt(5.0F), 3, 4, 5));
  ASSERT_OK_AND_ASSIGN(const KnnResult squared, search(Metric::kSquaredEuclidean));
  EXPECT_THAT(DistancesOf(squared), ElementsAre(5, 9, 16, 25));
  ASSERT_OK_AND_ASSIGN(const KnnResult cosine, search(Metric::kCosine));
  EXPECT_THAT(IndicesOf(cosine), ElementsAre(3, 0, 1, 2));
  EXPECT_THAT(DistancesOf(cosine), ElementsAre(0, testing::FloatEq(1 - std::sqrt(0.5)), 1, 2));
  ASSERT_OK_AND_ASSIGN(const KnnResult product, search(Metric::kInnerProduct));
  EXPECT_THAT(IndicesOf(product), ElementsAre(3, 0, 1, 2));
  EXPECT_THAT(DistancesOf(product), ElementsAre(5, 4, 0, -2));
}

TEST(KnnMetricsTest, CosineKeepsSmallAnglesAtAnySize) {
  const Tensor points = Matrix<float>(2, {1e30, 2e25, 1e-30, 1e-35});
  ASSERT_OK_AND_ASSIGN(
      const KnnResult result,
      SharedClient().Knn(points, BruteForceBy(Metric::kCosine), Matrix(2, {1, 0}), {.k = 2}));
  EXPECT_THAT(IndicesOf(result), ElementsAre(1, 0));
  EXPECT_THAT(DistancesOf(result),
              ElementsAre(testing::FloatNear(5e-11, 1e-16), testing::FloatNear(2e-10, 1e-15)));
}

TEST(KnnIndexTest, MapsRowsToIdsAndLeavesOutWhatIsTooFar) {
  ASSERT_OK_AND_ASSIGN(
      const Index index,
      SharedClient().CreateIndex(
          Matrix(1, {3, 1, 2}),
          {.options = kBrute, .ids = Tensor::Of<int64_t>({3}, {30, -10, 1L << 60})}));
  const auto search = [&](double max_distance) {
    return SharedClient().Knn(index, Matrix(1, {0}), {3, max_distance});
  };
  ASSERT_OK_AND_ASSIGN(const KnnResult at_the_edge, search(2));
  EXPECT_THAT(IndicesOf(at_the_edge), ElementsAre(-10, 1L << 60, -1));
  EXPECT_THAT(DistancesOf(at_the_edge), ElementsAre(1, 2, kInfinity));
  ASSERT_OK_AND_ASSIGN(const KnnResult just_inside, search(std::nextafter(2.0, 0.0)));
  EXPECT_THAT(IndicesOf(just_inside), ElementsAre(-10, -1, -1));
  ASSERT_OK_AND_ASSIGN(const KnnResult unlimited, search(kInfinity));
  EXPECT_THAT(IndicesOf(unlimited), ElementsAre(-10, 1L << 60, 30));
}

TEST(KnnIndexTest, AnswersNoQueries) {
  ASSERT_OK_AND_ASSIGN(const KnnResult result,
                       SharedClient().Knn(Matrix(2, {1, 2}), kBrute, Matrix(2, {}), {}));
  EXPECT_EQ(result.indices.tensor().spec, (TensorSpec{DataType::kInt64, {0, 1}}));
  EXPECT_EQ(result.distances.tensor().spec, (TensorSpec{DataType::kFloat32, {0, 1}}));
}

TEST(KnnTypesTest, ThePointsChooseTheSearchType) {
  for (const DataType type : kAllDataTypes) {
    SCOPED_TRACE(NameOf(type));
    const KnnData data = VisitDataType(type, [](auto zero) {
      using T = decltype(zero);
      return KnnData{Matrix<T>(2, {T(100), T(7), T(3), T(4)}), Matrix<double>(2, {0.1, 0})};
    });
    ASSERT_OK_AND_ASSIGN(const KnnResult result,
                         SharedClient().Knn(data.points, kBrute, data.queries, {.k = 2}));
    const bool narrow = type == DataType::kFloat32 || SizeOf(type) <= 2;
    EXPECT_EQ(result.distances.tensor().spec.dtype,
              narrow ? DataType::kFloat32 : DataType::kFloat64);
    EXPECT_TRUE(MatchesNaiveScan(result, data, {.k = 2}));
  }
}

TEST(KnnIndexTest, KMayExceedThePoints) {
  for (const Metric metric : {Metric::kEuclidean, Metric::kCosine, Metric::kInnerProduct}) {
    const float missing = metric == Metric::kInnerProduct ? -kInfinity : kInfinity;
    ASSERT_OK_AND_ASSIGN(const KnnResult one,
                         SharedClient().Knn(Matrix(1, {2}), {metric}, Matrix(1, {1}), {.k = 3}));
    EXPECT_THAT(IndicesOf(one), ElementsAre(0, -1, -1));
    EXPECT_THAT(DistancesOf(one), ElementsAre(testing::_, missing, missing));

    ASSERT_OK_AND_ASSIGN(const Index empty,
                         SharedClient().CreateIndex(Matrix(1, {}), {.options = {metric}}));
    ASSERT_OK_AND_ASSIGN(const KnnResult none, SharedClient().Knn(empty, Matrix(1, {1}), {.k = 2}));
    EXPECT_THAT(IndicesOf(none), ElementsAre(-1, -1));
    EXPECT_THAT(DistancesOf(none), ElementsAre(missing, missing));
    EXPECT_TRUE(FailsWith(SharedClient().Knn(empty, Matrix(1, {kNan}), {}),
                          absl::StatusCode::kInvalidArgument, "queries: row 0"));
  }
}

TEST(KnnMetricsTest, ACosineDistanceIsAtMostTwo) {
  ASSERT_OK_AND_ASSIGN(const KnnResult result,
                       SharedClient().Knn(Matrix(2, {2, 3}), {Metric::kCosine}, Matrix(2, {-2, -3}),
                                          {.k = 1, .max_distance = 2}));
  EXPECT_THAT(IndicesOf(result), ElementsAre(0));
  EXPECT_THAT(DistancesOf(result), ElementsAre(2));
}

TEST(KnnColumnsTest, QueriesAreMatchedToThePointsByName) {
  const Tensor points = Matrix(3, {1, 2, 3, 3, 1, 2, 2, 3, 1});
  ASSERT_OK_AND_ASSIGN(const Index index,
                       SharedClient().CreateIndex(points, {.columns = {"x", "y", "z"}}));
  const auto nearest = [&](const Tensor& queries, std::vector<std::string> names) {
    return IndicesOf(
        SharedClient().Knn(index, queries, {.query_columns = std::move(names)}).value());
  };
  EXPECT_THAT(nearest(Matrix(3, {1, 2, 3, 3, 1, 2}), {}), ElementsAre(0, 1));
  EXPECT_THAT(nearest(Matrix(3, {1, 2, 3, 3, 1, 2}), {"y", "z", "x"}), ElementsAre(1, 2));
  EXPECT_THAT(nearest(Matrix<uint8_t>(3, {1, 2, 3}), {"z", "x", "y"}), ElementsAre(2));
  EXPECT_THAT(nearest(Matrix<double>(3, {1.1, 2, 3}), {"z", "x", "y"}), ElementsAre(2));

  ASSERT_OK_AND_ASSIGN(
      const KnnResult once,
      SharedClient().Knn(points, {}, Matrix(3, {1, 2, 3}),
                         {.query_columns = {"y", "z", "x"}, .point_columns = {"x", "y", "z"}}));
  EXPECT_THAT(IndicesOf(once), ElementsAre(1));
}

struct Refusal {
  const char* message;
  Tensor points = Matrix(2, {1, 2, 3, 4});
  Tensor queries = Matrix(2, {1, 1});
  KnnOptions options;
  IndexOptions index;
};

TEST(KnnRefusalTest, EachBadRequestIsToldWhy) {
  Tensor fixed_point = Matrix<int8_t>(2, {1, 2});
  fixed_point.spec.fraction_bits = 2;
  const Refusal refusals[] = {
      {.message = "points has shape [2]", .points = Tensor::Of<float>({2}, {1, 2})},
      {.message = "points has shape [2, 0]", .points = Tensor::Of<float>({2, 0}, {})},
      {.message = "points has fraction_bits 2", .points = fixed_point},
      {.message = "queries has shape [2]", .queries = Tensor::Of<float>({2}, {1, 2})},
      {.message = "must have 2 coordinates", .queries = Matrix(3, {1, 2, 3})},
      {.message = "k is 0; it must be at least 1", .options = {.k = 0}},
      {.message = "query_columns has 1 names", .options = {.query_columns = {"x"}}},
      {.message = "point_columns has 'x' twice", .options = {.point_columns = {"x", "x"}}},
      {.message = "the queries have no column 'lat': theirs are 'longitude', 'latitude'",
       .options = {.query_columns = {"longitude", "latitude"}, .point_columns = {"lat", "lon"}}},
      {.message = "max_distance is -1", .options = {1, -1}},
      {.message = "max_distance is nan", .options = {1, kNan}},
      {.message = "max_distance is 1", .options = {1, 1}, .index = {Metric::kInnerProduct}},
      {.message = "KD_TREE", .index = {Metric::kInnerProduct, Algorithm::kKdTree}},
      {.message = "leaf_size is -1", .index = {.leaf_size = -1}},
      {.message = "tree_depth is 31", .index = {.tree_depth = 31}},
      {.message = "at most one", .index = {.leaf_size = 4, .tree_depth = 4}},
      {.message = "points: row 1 has a NaN or an infinity",
       .points = Matrix(2, {1, 2, 3, -kInfinity})},
      {.message = "points: row 0 has a NaN",
       .points = Matrix(2, {kNan, 0}),
       .queries = Matrix(2, {})},
      {.message = "overflow float32; use float64", .points = Matrix<float>(2, {1, 2, 1e20, 4})},
      {.message = "overflow float64; rescale", .points = Matrix<double>(2, {1e160, 0})},
      {.message = "queries: row 1 has a value beyond",
       .queries = Matrix<double>(2, {0, 0, 1e300, 0})},
      {.message = "vanish in float32; use float64",
       .points = Matrix<float>(2, {1e-25, 0, 0, 1e-30})},
      {.message = "vanish in float64; rescale", .points = Matrix<double>(2, {1e-170, 0})},
      {.message = "row 1 has an integer", .points = Matrix<int64_t>(2, {0, 0, 0, -(1L << 53) - 1})},
      {.message = "row 0 has an integer", .points = Matrix<uint64_t>(2, {UINT64_MAX, 0})},
      {.message = "points: row 1 is all zeros",
       .points = Matrix(2, {1, 2, 0, 0}),
       .index = {Metric::kCosine}},
      {.message = "queries: row 0 is all zeros",
       .queries = Matrix(2, {0, 0}),
       .index = {Metric::kCosine}},
  };
  for (const Refusal& refusal : refusals) {
    EXPECT_TRUE(FailsWith(
        SharedClient().Knn(refusal.points, refusal.index, refusal.queries, refusal.options),
        absl::StatusCode::kInvalidArgument, refusal.message));
  }
}

TEST(KnnRefusalTest, AnIndexNeedsGoodPointsAndOneIdForEach) {
  const auto create = [](const Tensor& points, const Tensor& ids) {
    return SharedClient().CreateIndex(points, {.options = kBrute, .ids = ids});
  };
  EXPECT_TRUE(FailsWith(create(Matrix(1, {1, 2}), Tensor::Of<int64_t>({1}, {7})),
                        absl::StatusCode::kInvalidArgument, "it must be int64 [2]"));
  EXPECT_TRUE(FailsWith(create(Matrix(1, {1, 2}), Tensor::Of<int32_t>({2}, {7, 8})),
                        absl::StatusCode::kInvalidArgument, "ids is int32 [2]"));
  EXPECT_TRUE(FailsWith(create(Matrix(1, {1, kNan}), Tensor::Of<int64_t>({2}, {7, 8})),
                        absl::StatusCode::kInvalidArgument, "points: row 1"));
}

}  // namespace
}  // namespace clserve
