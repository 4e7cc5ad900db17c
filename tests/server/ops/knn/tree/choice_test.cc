// The server's choice of algorithm, in cases where one is many times faster on any device.

#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

// Normal data that fills `filled` of its `d` dimensions: the other columns repeat those.
Tensor Filling(Random& random, int64_t count, int64_t d, int64_t filled) {
  const Tensor source = RandomNormal(random, {DataType::kFloat32, {count, filled}});
  const auto columns = source.As<float>();
  std::vector<float> values(count * d);
  for (int64_t i = 0; i < count * d; ++i) values[i] = columns[i / d * filled + i % d % filled];
  return Tensor::Of<float>({count, d}, values);
}

Algorithm AlgorithmOf(const absl::StatusOr<KnnResult>& result) {
  EXPECT_OK(result);
  return result.ok() ? result->algorithm : Algorithm::kAuto;
}

TEST(ChoiceTest, BuildsATreeForOneSearchOnlyIfTheBatchPaysForIt) {
  Random random(1);
  const Tensor points = Filling(random, 200000, 3, 3);
  const Client& client = SharedClient();
  EXPECT_EQ(AlgorithmOf(client.Knn(points, {}, Filling(random, 2, 3, 3), {.k = 10})),
            Algorithm::kBruteForce);
  EXPECT_EQ(AlgorithmOf(client.Knn(points, {}, Filling(random, 200000, 3, 3), {.k = 10})),
            Algorithm::kKdTree);
}

TEST(ChoiceTest, FollowsTheDimensionsThatThePointsFill) {
  Random random(2);
  const Client& client = SharedClient();
  for (const int64_t filled : {2, 24}) {
    ASSERT_OK_AND_ASSIGN(const Index index,
                         client.CreateIndex(Filling(random, 200000, 24, filled)));
    EXPECT_EQ(AlgorithmOf(client.Knn(index, Filling(random, 1000, 24, filled), {.k = 10})),
              filled == 2 ? Algorithm::kKdTree : Algorithm::kBruteForce);
  }
}

TEST(ChoiceTest, KeepsToTheTreeForManyNeighboursInFewDimensions) {
  Random random(5);
  const Client& client = SharedClient();
  ASSERT_OK_AND_ASSIGN(const Index index, client.CreateIndex(Filling(random, 100000, 3, 3)));
  for (const int64_t k : {128, 256, 257}) {
    EXPECT_EQ(AlgorithmOf(client.Knn(index, Filling(random, 1500, 3, 3), {k})), Algorithm::kKdTree)
        << k;
  }
}

TEST(ChoiceTest, LeavesALoneQueryInManyDimensionsToBruteForce) {
  Random random(4);
  const Client& client = SharedClient();
  ASSERT_OK_AND_ASSIGN(const Index index, client.CreateIndex(Filling(random, 50000, 64, 64)));
  EXPECT_EQ(AlgorithmOf(client.Knn(index, Filling(random, 1, 64, 64), {.k = 10})),
            Algorithm::kBruteForce);
}

TEST(ChoiceTest, HoldsNoTreeOfPointsThatFillManyDimensions) {
  Random random(6);
  const Client& client = SharedClient();
  const Tensor points = Filling(random, 50000, 64, 64);
  const auto held_bytes = [&](Algorithm algorithm) {
    const Index index = client.CreateIndex(points, {.options = {.algorithm = algorithm}}).value();
    return client.GetIndex(index.info.name).value().residences.at(0).bytes;
  };
  EXPECT_EQ(held_bytes(Algorithm::kAuto), held_bytes(Algorithm::kBruteForce));
}

TEST(ChoiceTest, LeavesInnerProductsToBruteForce) {
  Random random(3);
  const Client& client = SharedClient();
  ASSERT_OK_AND_ASSIGN(const Index index,
                       client.CreateIndex(Filling(random, 50000, 3, 3),
                                          {.options = {.metric = Metric::kInnerProduct}}));
  EXPECT_EQ(AlgorithmOf(client.Knn(index, Filling(random, 1000, 3, 3), {.k = 10})),
            Algorithm::kBruteForce);
}

}  // namespace
}  // namespace clserve
