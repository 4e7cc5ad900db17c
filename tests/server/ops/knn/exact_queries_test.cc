// A query that the search type cannot hold is not rounded to it: each difference is.

#include <cmath>

#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

using testing::ElementsAre;

class ExactQueriesTest : public testing::TestWithParam<KernelVariant> {
 protected:
  // Float32 points on a grid as fine as float32 is there, and float64 queries between them.
  // Rounding the queries would change their neighbours.
  KnnData BetweenGridPoints(int64_t n, int64_t m, int64_t d) {
    std::normal_distribution<double> normal(5e6, 2);
    std::vector<float> points(n * d);
    std::vector<double> queries(m * d);
    for (float& value : points) value = static_cast<float>(normal(random_));
    for (double& value : queries) value = normal(random_);
    return {Tensor::Of({n, d}, std::move(points)), Tensor::Of({m, d}, std::move(queries))};
  }

  void Check(const KnnData& data, Algorithm algorithm, const KnnOptions& options) {
    SCOPED_TRACE(data.points.spec.ToString());
    ASSERT_OK_AND_ASSIGN(const Index index,
                         client_.CreateIndex(data.points, {.options = {.algorithm = algorithm}}));
    ASSERT_OK_AND_ASSIGN(const KnnResult result, client_.Knn(index, data.queries, options));
    EXPECT_TRUE(MatchesNaiveScan(result, data, options));
  }

  const Client& client_ = SharedClient(GetParam());
  Random random_{12};
};

// Small enough for Oclgrind.
using ExactQueriesKnnKernelTest = ExactQueriesTest;

INSTANTIATE_TEST_SUITE_P(Variants, ExactQueriesTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, ExactQueriesKnnKernelTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

TEST_P(ExactQueriesKnnKernelTest, LongRows) {
  Check(BetweenGridPoints(9, 2, 37), Algorithm::kBruteForce, {.k = 3});
}

TEST_P(ExactQueriesTest, AFloat64QueryBetweenFloat32Points) {
  ASSERT_OK_AND_ASSIGN(const KnnResult result,
                       client_.Knn(Tensor::Of<float>({2, 2}, {5e6, 0, 5e6 + 1, 0}), {},
                                   Tensor::Of<double>({1, 2}, {5e6 + 0.7, 0}), {.k = 2}));
  EXPECT_THAT(ValuesOf<int64_t>(result.indices.tensor()), ElementsAre(1, 0));
  EXPECT_THAT(ValuesOf<float>(result.distances.tensor()),
              ElementsAre(testing::FloatEq(0.3), testing::FloatEq(0.7)));
}

TEST_P(ExactQueriesTest, TheScreenLosesNoNeighbour) {
  for (const int64_t d : {2, 20, 37, 64}) {
    Check(BetweenGridPoints(3000, 70, d), Algorithm::kBruteForce, {.k = 5});
  }
}

TEST_P(ExactQueriesTest, NorDoesTheTree) {
  Check(BetweenGridPoints(2000, 600, 3), Algorithm::kKdTree, {.k = 4});
  Check(BetweenGridPoints(2000, 20, 3), Algorithm::kKdTree, {.k = 40, .max_distance = 1.1});
  Check(BetweenGridPoints(500, 5, 37), Algorithm::kKdTree, {.k = 4});
}

TEST(ExactQueryTypesTest, IntegersBeyondTheSearchType) {
  const int64_t big = int64_t{1} << 60;
  ASSERT_OK_AND_ASSIGN(const KnnResult wide,
                       SharedClient().Knn(Tensor::Of<int64_t>({3, 1}, {INT64_MIN, big + 256, big}),
                                          {}, Tensor::Of<int64_t>({1, 1}, {big + 127}), {.k = 2}));
  EXPECT_THAT(ValuesOf<int64_t>(wide.indices.tensor()), ElementsAre(2, 1));
  EXPECT_THAT(ValuesOf<double>(wide.distances.tensor()), ElementsAre(127, 129));

  ASSERT_OK_AND_ASSIGN(const KnnResult top,
                       SharedClient().Knn(Tensor::Of<double>({1, 1}, {0x1p64}), {},
                                          Tensor::Of<uint64_t>({1, 1}, {UINT64_MAX}), {}));
  EXPECT_THAT(ValuesOf<double>(top.distances.tensor()), ElementsAre(1));

  ASSERT_OK_AND_ASSIGN(const KnnResult narrow,
                       SharedClient().Knn(Tensor::Of<float>({1, 1}, {0x1p30}), {},
                                          Tensor::Of<int32_t>({1, 1}, {(1 << 30) + 3}), {}));
  EXPECT_THAT(ValuesOf<float>(narrow.distances.tensor()), ElementsAre(3));
}

TEST(ExactQueryTypesTest, CosineAndTheInnerProductRoundTheQuery) {
  const Tensor points = Tensor::Of<float>({2, 2}, {3, 1, -1, 2});
  for (const Metric metric : {Metric::kCosine, Metric::kInnerProduct}) {
    const auto search = [&](const Tensor& query) {
      return SharedClient().Knn(points, {metric}, query, {.k = 2}).value().distances.tensor();
    };
    EXPECT_TRUE(SameTensor(search(Tensor::Of<double>({1, 2}, {0.1, 0.7})),
                           search(Tensor::Of<float>({1, 2}, {0.1, 0.7}))));
  }
}

}  // namespace
}  // namespace clserve
