// Searches that force the k-d tree. Each kernel variant takes seconds to compile on a CPU, so the
// quick tests keep to a few values of d and k.

#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "server/server.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

constexpr DataType kFloat = DataType::kFloat32;
constexpr DataType kDouble = DataType::kFloat64;
constexpr int kHuge = std::numeric_limits<int>::max();

Tensor LastRows(Tensor matrix, int64_t count) {
  matrix.spec.shape[0] = std::min(matrix.spec.shape[0], count);
  matrix.data = matrix.data.Sub(matrix.data.size() - matrix.spec.bytes(), matrix.spec.bytes());
  return matrix;
}

class TreeTest : public testing::TestWithParam<KernelVariant> {
 protected:
  static const Client& client() { return SharedClient(GetParam()); }

  // Enough queries to be sorted by leaf and, in the GPU shape, to get a work-item each.
  static int64_t ManyQueries() {
    return client().ListDevices()->front().type == "gpu" ? 32771 : 515;
  }

  // Checks a search against the naive scan, and returns how many queries brute force finished.
  static int64_t Search(const KnnData& data, const KnnOptions& options, IndexOptions tree = {}) {
    SCOPED_TRACE(absl::StrCat("n ", data.points.spec.shape[0], ", d ", data.points.spec.shape[1],
                              ", m ", data.queries.spec.shape[0], ", k ", options.k, ", leaf_size ",
                              tree.leaf_size, ", tree_depth ", tree.tree_depth));
    tree.algorithm = Algorithm::kKdTree;
    const absl::StatusOr<KnnResult> result = client().Knn(data.points, tree, data.queries, options);
    EXPECT_OK(result);
    if (!result.ok()) return -1;
    EXPECT_EQ(result->algorithm, Algorithm::kKdTree);
    // The scan is too slow for every query of a large search, but sorting mixes these among the
    // rest.
    const int64_t checked = std::max<int64_t>(20, 2000000 / data.points.spec.shape[0]);
    KnnResult last = *result;
    last.indices.value = LastRows(result->indices.tensor(), checked);
    last.distances.value = LastRows(result->distances.tensor(), checked);
    EXPECT_TRUE(MatchesNaiveScan(last, {data.points, LastRows(data.queries, checked)}, options,
                                 tree.metric));
    return result->rescanned_queries;
  }

  // The same, where the tree alone must find the answer.
  static void Walk(const KnnData& data, const KnnOptions& options, const IndexOptions& tree = {}) {
    EXPECT_EQ(Search(data, options, tree), 0);
  }

  KnnData Make(DataKind kind, int64_t n, int64_t m, int64_t d = 3, DataType type = kFloat) {
    return MakeKnnData(random_, kind, type, n, m, d);
  }

  // Float32 rows whose coordinates are `value(row, axis)`.
  template <typename Value>
  static Tensor MakeRows(int64_t count, int64_t d, Value value) {
    std::vector<float> values(count * d);
    for (int64_t i = 0; i < count * d; ++i) values[i] = value(i / d, i % d);
    return Tensor::Of<float>({count, d}, values);
  }

  Random random_{4};
};

// Small enough for Oclgrind.
using TreeKernels = TreeTest;

TEST_P(TreeKernels, BuildAndWalkWithTies) {
  Walk(Make(DataKind::kLattice, 601, ManyQueries()), {.k = 9});
  Walk(Make(DataKind::kNormal, 70, 5), {.k = 40}, {.leaf_size = 7});
  Walk(Make(DataKind::kLattice, 70, ManyQueries()), {.k = 17});
  // With leaves this small, a GPU splits the root as a large node.
  Walk(Make(DataKind::kLattice, 520, 2), {.k = 40}, {.leaf_size = 1});
  // A root this large takes two passes.
  Walk(Make(DataKind::kLattice, 8301, 1), {.k = 40}, {.leaf_size = 8200});
}

TEST_P(TreeKernels, WalkInManyDimensions) {
  Walk(Make(DataKind::kNormal, 40, 3, 37, kDouble), {.k = 3}, {.leaf_size = 20});
  // On a GPU, points this long stay where they are while their rows are divided.
  Walk(Make(DataKind::kNormal, 520, 1, 6, kDouble), {.k = 3}, {.leaf_size = 1});
}

TEST_P(TreeTest, MatchesTheScanOnEveryKindOfData) {
  for (const DataKind kind : kAllDataKinds) {
    SCOPED_TRACE(NameOf(kind));
    for (const Splitting splitting : {Splitting::kLongestBox, Splitting::kCyclic}) {
      Walk(Make(kind, 2503, ManyQueries()), {.k = 10}, {.splitting = splitting});
      Walk(Make(kind, 2503, 17), {.k = 33}, {.splitting = splitting});
      Walk(Make(kind, 1201, 9, 50, kDouble), {.k = 5}, {.splitting = splitting});
    }
  }
}

// The nearest point is just across the root's split, while the query's own half is far away.
TEST_P(TreeTest, BacktracksToTheRoot) {
  const Tensor points = MakeRows(2048, 3, [](int64_t row, int64_t axis) {
    const bool left = row < 1024;
    if (axis == 0) return left ? -10 * row : 10 * (row - 1023);
    // Two far points stretch the left box over the queries, so that it is entered first.
    return axis == 1 && left ? (row % 2 == 0 ? 500L : -500L) : 0L;
  });
  for (const int64_t m : {int64_t{1}, ManyQueries()}) {
    const KnnData data = {points,
                          MakeRows(m, 3, [](int64_t, int64_t axis) { return axis == 0 ? -1 : 0; })};
    ASSERT_OK_AND_ASSIGN(
        const KnnResult result,
        client().Knn(data.points, {.algorithm = Algorithm::kKdTree}, data.queries, {.k = 10}));
    EXPECT_EQ(result.indices.tensor().As<int64_t>()[0], 1024);
    Walk(data, {.k = 10});
  }
}

// With fewer than k points in a leaf, no answer is right without backtracking.
TEST_P(TreeTest, TakesAnyLeafSizeOrDepth) {
  for (const int64_t m : {int64_t{7}, ManyQueries()}) {
    const KnnData data = Make(DataKind::kLattice, 700, m);
    for (const int leaf_size : {1, 3, 17, 33, 699, 700, kHuge}) {
      Walk(data, {.k = 10}, {.leaf_size = leaf_size});
    }
    for (const int depth : {1, 5, 6, 30}) Walk(data, {.k = 9}, {.tree_depth = depth});
  }
}

TEST_P(TreeTest, TakesAnyNumberOfPoints) {
  for (const int64_t n : {1, 2, 15, 16, 17, 31, 32, 33, 511, 512, 513, 1025, 2048, 2049}) {
    Walk(Make(DataKind::kNormal, n, 5), {.k = std::min<int64_t>(n, 10)});
    if (n >= 10) Walk(Make(DataKind::kDuplicated, n, ManyQueries()), {.k = 10});
  }
}

TEST_P(TreeTest, TakesAnyK) {
  const KnnData data = Make(DataKind::kLattice, 5000, 3);
  for (const int64_t k : {1, 20, 21, 25, 26, 32, 100, 2049, 4999, 5000}) Walk(data, {.k = k});
  // Enough cuts that some samples are poor.
  Walk(Make(DataKind::kNormal, 1000, 2000), {.k = 100});
}

// On a GPU, these insert their candidates in batches.
TEST_P(TreeTest, FindsDozensOfNeighboursForManyQueries) {
  for (const int64_t k : {17, 64}) {
    Walk(Make(DataKind::kNormal, 1500, 4 * ManyQueries()), {.k = k});
    Walk(Make(DataKind::kLattice, 700, 4 * ManyQueries()), {.k = k}, {.leaf_size = 37});
    Walk(Make(DataKind::kDuplicated, 700, 4 * ManyQueries()), {.k = k, .max_distance = 0.7});
  }
}

TEST_P(TreeTest, AppliesEachMetricAndMaxDistance) {
  for (const Metric metric : {Metric::kEuclidean, Metric::kSquaredEuclidean, Metric::kCosine}) {
    for (const int64_t m : {int64_t{20}, ManyQueries()}) {
      // On a lattice some neighbours are at exactly these distances.
      const KnnData data = Make(DataKind::kLattice, 300, m);
      for (const double max_distance : {0.0, 0.01, 1.0, 2.0}) {
        Walk(data, {.k = 10, .max_distance = max_distance}, {.metric = metric});
      }
    }
  }
}

// A CPU sorts queries only for a tree that is larger than its cache.
TEST_P(TreeTest, SortsManyQueriesForALargeTree) {
  Walk(Make(DataKind::kNormal, 270001, ManyQueries()), {.k = 10});
}

// A walk that had to look at most of these points would give up.
TEST_P(TreeTest, PrunesDuplicatesGridsAndLines) {
  const auto two_points = [](int64_t row, int64_t) { return row % 2; };
  const auto grid = [](int64_t row, int64_t axis) {
    return axis == 0 ? row / 3600 : (axis == 1 ? row / 60 % 60 : row % 60);
  };
  const auto line = [](int64_t row, int64_t axis) { return axis == 1 ? row / 5000.0 : 0; };
  const Tensor queries =
      MakeRows(300, 3, [](int64_t row, int64_t axis) { return row % 17 * (axis + 1) / 2.0; });
  for (const Tensor& points :
       {MakeRows(200000, 3, two_points), MakeRows(200000, 3, grid), MakeRows(200000, 3, line)}) {
    Walk({points, queries}, {.k = 10}, {.splitting = Splitting::kLongestBox});
    Walk({points, queries}, {.k = 10}, {.splitting = Splitting::kCyclic});
  }
}

// Bins of equal width would put nearly all of these points in one.
TEST_P(TreeTest, PrunesFarClustersAndOutliers) {
  const auto scattered = [](int64_t row, int64_t axis) {
    return std::fmod(row * std::sqrt(2.0 + axis * axis + 2 * axis), 1);
  };
  const auto clusters = [&](int64_t row, int64_t axis) {
    return scattered(row, axis) + 1e4 * scattered(row % 7, axis);
  };
  const auto outliers = [&](int64_t row, int64_t axis) {
    return scattered(row, axis) * (row % 1000 == 999 ? 1e12 : 1);
  };
  Walk({MakeRows(200000, 3, clusters), MakeRows(300, 3, clusters)}, {.k = 10});
  Walk({MakeRows(200000, 3, outliers), MakeRows(300, 3, outliers)}, {.k = 10});
}

// A coordinate of one of `count` points spread over the unit sphere.
double OnSphere(int64_t row, int64_t axis, int64_t count) {
  const double height = 2 * (row + 0.5) / count - 1;
  const double radius = std::sqrt(1 - height * height);
  return axis == 2 ? height : radius * std::cos(2.39996 * row + 1.570796 * axis);
}

// No box can be ruled out from the centre of a sphere, but most can from its surface.
TEST_P(TreeTest, FinishesByBruteForceWherePruningFails) {
  constexpr int64_t kPoints = 300000;
  const auto on_sphere = [](int64_t row, int64_t axis) { return OnSphere(row, axis, kPoints); };
  const Tensor queries = MakeRows(300, 3, [&](int64_t row, int64_t axis) {
    return row % 3 == 1 ? 0 : on_sphere(1000 * row, axis);
  });
  EXPECT_EQ(Search({MakeRows(kPoints, 3, on_sphere), queries}, {.k = 10}), 100);
}

// The last queries are at the centres of a large sphere and of a small one, which a walk finishes.
TEST_P(TreeTest, WalksAFewHardQueriesOfALongSearchAgain) {
  constexpr int64_t kLarge = 300000;
  constexpr int64_t kSmall = 12000;
  constexpr int64_t kEasy = 40000;
  const Tensor points = MakeRows(kLarge + kSmall, 3, [](int64_t row, int64_t axis) {
    return row < kLarge ? OnSphere(row, axis, kLarge) : 5 + OnSphere(row - kLarge, axis, kSmall);
  });
  const Tensor queries = MakeRows(kEasy + 40, 3, [](int64_t row, int64_t axis) {
    return row < kEasy ? OnSphere(row, axis, kEasy) : 5.0 * (row % 2);
  });
  EXPECT_EQ(Search({points, queries}, {.k = 10}), 20);
}

// A solo walk writes each page's results straight into their place among all.
TEST_P(TreeTest, ReportsSeveralPagesOfQueries) {
  ServerOptions options = TestOptions();
  options.device = GetParam().device;
  options.device.budget_bytes = ManyQueries() * 16 * kKiB;
  const TestServer server(options);
  const KnnData data = Make(DataKind::kNormal, 300, 8 * ManyQueries());
  ASSERT_OK_AND_ASSIGN(
      const KnnResult result,
      server.client().Knn(data.points, {.algorithm = Algorithm::kKdTree}, data.queries, {10, 0.5}));
  EXPECT_TRUE(MatchesNaiveScan(result, data, {10, 0.5}));
}

class TreeLong : public TreeTest {
 protected:
  // Searches in both types, with data of the next kind and a random leaf size.
  void SearchAtRandom(int64_t m, int64_t d, int64_t k) {
    for (const DataType type : {kFloat, kDouble}) {
      const DataKind kind = kAllDataKinds[searches_++ / 2 % std::size(kAllDataKinds)];
      SCOPED_TRACE(NameOf(kind));
      Search(Make(kind, RandomInt(random_, k, 40000), m, d, type), {.k = k},
             {.leaf_size = static_cast<int>(RandomInt(random_, 0, 40))});
    }
  }

  size_t searches_ = 0;
};

TEST_P(TreeLong, MatchesTheScanForManyQueries) {
  int64_t round = 0;
  for (const int64_t k : {1, 2, 3, 6, 7, 12, 16, 17, 32, 33, 63}) {
    SearchAtRandom(ManyQueries() * (k > 32 ? 4 : 1), 1 + round++ % 4, k);
  }
}

TEST_P(TreeLong, MatchesTheScanInAnyDimension) {
  for (const int64_t d : {1, 5, 10, 16, 17, 32, 33, 300}) {
    SearchAtRandom(20, d, RandomInt(random_, 1, 70));
  }
}

TEST_P(TreeLong, FindsAHundredThousandNeighbours) {
  Walk(Make(DataKind::kNormal, 300000, 2), {.k = 100000});
}

INSTANTIATE_TEST_SUITE_P(, TreeKernels, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, TreeTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, TreeLong, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace clserve
