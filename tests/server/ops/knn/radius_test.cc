// Radius searches, counts, pair counts and graphs agree with a naive scan of all the eligible rows.

#include "server/ops/knn/radius/radius.h"

#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "tests/server/ops/knn/filtered_index.h"
#include "tests/server/ops/knn/flat_rows.h"

namespace clserve {
namespace {

using testing::ElementsAre;

struct Pair {
  auto operator<=>(const Pair&) const = default;

  int64_t id;
  double distance;
};
using Lists = std::vector<std::vector<Pair>>;

int64_t RowOfId(int64_t id) { return (IdOf(0) - id) / 3; }

class RadiusTest : public FilteredIndexTest {
 protected:
  knn::Corpus CorpusOf(const TestFilter& filter, bool own) {
    knn::Corpus corpus = knn::Corpus::OfIndex(snapshot_, filter.terms).value();
    if (own) {
      EXPECT_OK(corpus.ChooseOwnRows(kFirstOwn, own_rows_, machine_->host));
    }
    return corpus;
  }

  // The rows that CorpusOf makes the queries.
  std::vector<int64_t> OwnRows(const TestFilter& filter) const {
    std::vector<int64_t> rows;
    for (int64_t row = 0, place = 0; row < data_.points.spec.shape[0]; ++row) {
      if (!is_live_(row) || !filter.keeps(row)) continue;
      if (place >= kFirstOwn && place < kFirstOwn + own_rows_) rows.push_back(row);
      ++place;
    }
    return rows;
  }

  // Every eligible row for each query, nearest first.
  Lists AllPairs(const TestFilter& filter, bool own) const {
    const std::vector<int64_t> rows = OwnRows(filter);
    Lists lists(own ? rows.size() : data_.queries.spec.shape[0]);
    const int64_t n = data_.points.spec.shape[0];
    for (size_t i = 0; i < lists.size(); ++i) {
      const Tensor query = own ? RowsOf(data_.points, rows[i], 1) : RowsOf(data_.queries, i, 1);
      const reference::Neighbours all = Expected(query, filter.keeps, n);
      const std::span<const int64_t> ids = all.indices.As<int64_t>();
      for (int64_t j = 0; j < n && ids[j] >= 0; ++j) {
        if (!own || ids[j] != IdOf(rows[i])) lists[i].push_back({ids[j], all.distances.At(j)});
      }
    }
    return lists;
  }

  absl::StatusOr<std::vector<Tensor>> Ask(const absl::StatusOr<OperationPtr>& operation, bool own,
                                          std::vector<Tensor> inputs = {}) {
    RETURN_IF_ERROR(operation.status());
    if (!own) inputs.insert(inputs.begin(), data_.queries);
    return Run(**operation, inputs);
  }

  // Each query's radius is the distance of one of its neighbours, so that ties at the rim count.
  // `all` is repeated if there are more queries.
  void ExpectExactLists(const TestFilter& filter, bool own, Lists all, size_t rank) {
    const bool is_product = snapshot_->info.options.metric == Metric::kInnerProduct;
    std::vector<double> radii;
    std::vector<int64_t> counts;
    for (std::vector<Pair>& list : all) {
      const double radius = list.empty() ? 1 : list[std::min(rank, list.size() - 1)].distance;
      std::erase_if(list, [&](const Pair& pair) {
        return is_product ? pair.distance < radius : pair.distance > radius;
      });
      radii.push_back(radius);
      counts.push_back(std::ssize(list));
    }
    while (!own && std::ssize(radii) < data_.queries.spec.shape[0]) {
      radii.push_back(radii[radii.size() % all.size()]);
      counts.push_back(counts[counts.size() % all.size()]);
    }
    const Tensor given = Tensor::Of({std::ssize(radii)}, radii);
    const auto ask = [&](const RadiusTerms& terms) {
      return Ask(MakeRadius(CorpusOf(filter, own), data_.queries.spec, given.spec, terms), own,
                 {given});
    };
    ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> found, ask({}));
    ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> unsorted,
                         ask({.sorted = false, .with_distances = false}));
    ASSERT_TRUE(ValuesOf<int64_t>(unsorted[0]) == ValuesOf<int64_t>(found[0]));
    const std::span<const int64_t> offsets = found[0].As<int64_t>();
    for (size_t i = 0; i < counts.size(); ++i) {
      std::vector<Pair> list;
      for (int64_t j = offsets[i]; j < offsets[i + 1]; ++j) {
        list.push_back({found[own + 1].As<int64_t>()[j], found[own + 2].At(j)});
      }
      ASSERT_TRUE(list == all[i % all.size()])
          << "query " << i << " has " << list.size() << " of " << counts[i];
      const auto sorted_ids = [&](const std::vector<Tensor>& outputs) {
        const auto ids = outputs[own + 1].As<int64_t>().subspan(offsets[i], list.size());
        std::ranges::sort(ids);
        return ids;
      };
      ASSERT_TRUE(std::ranges::equal(sorted_ids(unsorted), sorted_ids(found))) << "query " << i;
    }
    ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> counted, ask({.counts_only = true}));
    EXPECT_EQ(ValuesOf<int64_t>(counted[0]), counts);
  }

  // Repeats the queries until they are so many that the GPU shape gives each one work-item. On a
  // real GPU that takes over 32,768 after the first page.
  void MakeQueriesMany() {
    const int64_t many = (*queue_)->facts().is_cpu ? 520 : 34000;
    const int64_t copies = CeilDiv(many, data_.queries.spec.shape[0]);
    std::string values;
    for (int64_t i = 0; i < copies; ++i) absl::StrAppend(&values, data_.queries.data.view());
    data_.queries.spec.shape[0] *= copies;
    data_.queries.data = Bytes::Own(std::move(values));
  }

  void ExpectExactPairCounts(const TestFilter& filter, bool own, const Lists& all, int bins) {
    std::set<double> unique = {-HUGE_VAL, 0};
    for (int i = 0; !all.empty() && !all[0].empty() && i < bins; ++i) {
      unique.insert(all[0][i * all[0].size() / bins / 2].distance);
    }
    const std::vector<double> edges(unique.begin(), unique.end());
    std::vector<int64_t> counts(edges.size() - 1);
    std::vector<double> weighted(counts.size());
    const std::vector<int64_t> rows = OwnRows(filter);
    for (size_t i = 0; i < all.size(); ++i) {
      for (const Pair& pair : all[i]) {
        const size_t bin = std::ranges::lower_bound(edges, pair.distance) - edges.begin() - 1;
        if (bin >= counts.size()) continue;
        ++counts[bin];
        weighted[bin] += ValueOf(RowOfId(pair.id)) * (own ? rows[i] : 1);
      }
    }
    const auto ask = [&](const PairCountsTerms& terms) {
      return Ask(MakePairCounts(CorpusOf(filter, own), data_.queries.spec, terms), own);
    };
    ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> plain, ask({edges}));
    EXPECT_EQ(ValuesOf<int64_t>(plain[0]), counts);
    PairCountsTerms terms{.edges = edges, .point_weights = {.attribute = "v"}};
    if (own) terms.query_weights.attribute = "row";
    ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> with_weights, ask(terms));
    EXPECT_EQ(ValuesOf<double>(with_weights[0]), weighted);
  }

  void ExpectExactGraph(const TestFilter& filter, const Lists& all) {
    constexpr size_t kK = 4;
    ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> found,
                         Ask(MakeKnn(CorpusOf(filter, true), {}, {kK}), true));
    const std::vector<int64_t> rows = OwnRows(filter);
    ASSERT_EQ(found[2].spec.shape[0], std::ssize(rows));
    for (size_t i = 0; i < rows.size(); ++i) {
      EXPECT_EQ(found[2].As<int64_t>()[i], IdOf(rows[i]));
      for (size_t j = 0; j < kK; ++j) {
        ASSERT_EQ(found[0].As<int64_t>()[i * kK + j], j < all[i].size() ? all[i][j].id : -1);
        if (j < all[i].size()) {
          ASSERT_EQ(found[1].At(i * kK + j), all[i][j].distance);
        }
      }
    }
  }

  void ExpectEveryQuestionExact(const TestFilter& filter, size_t rank = 20, int bins = 5) {
    for (const bool own : {false, true}) {
      SCOPED_TRACE(absl::StrCat(filter.terms.where, own ? " of own rows" : ""));
      const Lists all = AllPairs(filter, own);
      ExpectExactLists(filter, own, all, rank);
      ExpectExactPairCounts(filter, own, all, bins);
      if (own) ExpectExactGraph(filter, all);
    }
  }

  // Of points that are no index.
  absl::StatusOr<std::vector<Tensor>> Within(const Tensor& points, const Tensor& queries,
                                             Metric metric, const RadiusTerms& terms) {
    ASSIGN_OR_RETURN(const knn::Corpus corpus, knn::Corpus::OfPoints(points.spec, {metric}));
    ASSIGN_OR_RETURN(const OperationPtr search, MakeRadius(corpus, queries.spec, {}, terms));
    return Run(*search, {points, queries});
  }

  static constexpr int64_t kFirstOwn = 2;
  int64_t own_rows_ = 7;
};

// Small enough for Oclgrind.
using RadiusKnnKernelTest = RadiusTest;

INSTANTIATE_TEST_SUITE_P(Variants, RadiusTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, RadiusKnnKernelTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

TEST_P(RadiusKnnKernelTest, WalksMeasuresAndSorts) {
  Open(64 * kMiB);
  for (const Algorithm algorithm : {Algorithm::kKdTree, Algorithm::kBruteForce}) {
    MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 70, 2, 4), {70},
              {.algorithm = algorithm});
    ExpectExactLists({}, false, AllPairs({}, false), 9);
  }
}

TEST_P(RadiusKnnKernelTest, WalksManyQueries) {
  Open(1024 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 150, 7, 1), {150},
            {.algorithm = Algorithm::kKdTree});
  const Lists all = AllPairs({}, false);
  MakeQueriesMany();
  ExpectExactLists({}, false, all, 2);
}

// With the longer lists, some queries need too many leaves for one work-item, and others do not.
TEST_P(RadiusTest, ManyQueriesInFewDimensions) {
  Open(8 * kGiB);
  own_rows_ = 600;
  // The notes of a walk are kept for an index of one segment, and taken again for one of two.
  const std::tuple<DataKind, DataType, std::vector<int64_t>, IndexOptions> cases[] = {
      {DataKind::kLattice, DataType::kFloat32, {1501}, {}},
      {DataKind::kNormal, DataType::kFloat64, {900, 1300}, {.leaf_size = 32, .box = {3}}}};
  for (auto [kind, type, ends, options] : cases) {
    SCOPED_TRACE(NameOf(kind));
    options.algorithm = Algorithm::kKdTree;
    MakeIndex(MakeKnnData(random_, kind, type, ends.back(), 61, 3), ends, options);
    const Lists all = AllPairs({}, false);
    KeepLive([](int64_t row) { return row % 7 != 0; });
    const Lists of_live = AllPairs({}, false);
    MakeQueriesMany();
    ExpectExactLists({}, false, of_live, 20);
    KeepLive(KeepsAll);
    ExpectExactLists({}, true, AllPairs({}, true), 20);
    ExpectExactLists({}, false, all, 70);
  }
}

TEST_P(RadiusTest, SiftsWhereThereIsNoScreen) {
  Open(64 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 1500, 9, 21), {900, 1500},
            {.metric = Metric::kMinkowski, .algorithm = Algorithm::kBruteForce, .p = 3});
  ExpectEveryQuestionExact({});
  ExpectEveryQuestionExact(Scattered(900));
}

// The radii and the bins are wide enough to hold whole nodes of the tree.
TEST_P(RadiusTest, CountsWholeNodes) {
  Open(64 * kMiB);
  const std::pair<DataKind, IndexOptions> cases[] = {{DataKind::kLattice, {}},
                                                     {DataKind::kNormal, {.box = {3}}}};
  for (auto [kind, options] : cases) {
    options.algorithm = Algorithm::kKdTree;
    MakeIndex(MakeKnnData(random_, kind, DataType::kFloat32, 9001, 5, 3), {9001}, options);
    ExpectEveryQuestionExact({}, 7000, 2);
  }
  KeepLive([](int64_t row) { return row % 9 != 0; });
  ExpectEveryQuestionExact({}, 7000, 2);
}

// The first queries find nothing, so the sweeps grow until the lists of the last ones overflow.
TEST_P(RadiusTest, EasyQueriesBeforeHardOnes) {
  Open(16 * kMiB);
  constexpr int64_t kPoints = 4000;
  constexpr int64_t kQueries = 5000;
  MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, kPoints, kQueries, 32),
            {kPoints}, {.algorithm = Algorithm::kBruteForce});
  // Now no query is one of the points.
  data_.queries = Converted(data_.queries, DataType::kFloat32, 1, 0.25);
  std::vector<double> radii(kQueries, 0);
  std::vector<int64_t> expected(kQueries, 0);
  std::fill(radii.end() - 20, radii.end(), HUGE_VAL);
  std::fill(expected.end() - 20, expected.end(), kPoints);
  const Tensor given = Tensor::Of({kQueries}, radii);
  ASSERT_OK_AND_ASSIGN(
      const std::vector<Tensor> found,
      Ask(MakeRadius(CorpusOf({}, false), data_.queries.spec, given.spec, {.counts_only = true}),
          false, {given}));
  EXPECT_TRUE(ValuesOf<int64_t>(found[0]) == expected);
}

// One metric of each Transform, in an index of two segments with deleted rows and a filter.
TEST_P(RadiusTest, TransformedRowsAndParameters) {
  Open(64 * kMiB);
  const KnnData normal = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 400, 5, 2);
  const auto as = [&](DataType type, float scale, float offset) {
    return KnnData{Converted(normal.points, type, scale, offset),
                   Converted(normal.queries, type, scale, offset)};
  };
  const std::pair<KnnData, IndexOptions> cases[] = {
      {normal, {.metric = Metric::kMinkowski, .algorithm = Algorithm::kKdTree, .p = 3, .box = {2}}},
      {as(DataType::kFloat64, 15, 0),
       {.metric = Metric::kHaversine, .algorithm = Algorithm::kKdTree, .degrees = true}},
      {as(DataType::kUint8, 40, 128), {.metric = Metric::kHamming}}};
  for (const auto& [data, options] : cases) {
    SCOPED_TRACE(static_cast<int>(options.metric));
    MakeIndex(data, {300, 400}, options);
    KeepLive([](int64_t row) { return row % 7 != 0; });
    ExpectEveryQuestionExact(Scattered(800));
  }
}

TEST_P(RadiusTest, ShortRows) {
  const ShortenedSize size;
  Open(size.Budget(512 * kMiB));
  MakeIndex({FlatRows<float>(random_, size.count, size.d), FlatRows<float>(random_, 3, size.d)},
            {size.count}, {.algorithm = Algorithm::kBruteForce});
  ExpectExactLists({}, false, AllPairs({}, false), 20);
  // No screen of full rows is this small.
  EXPECT_LT(DescribeWithResidences(*snapshot_).residences.at(0).bytes,
            size.count * (size.d * sizeof(float) + sizeof(int64_t) + size.d));
}

TEST_P(RadiusTest, TheTreeAndBruteForce) {
  Open(64 * kMiB);
  for (const Algorithm algorithm : {Algorithm::kKdTree, Algorithm::kBruteForce}) {
    const bool is_tree = algorithm == Algorithm::kKdTree;
    for (const DataKind kind : {DataKind::kLattice, DataKind::kClustered, DataKind::kDuplicated}) {
      SCOPED_TRACE(absl::StrCat(NameOf(kind), is_tree ? " tree" : ""));
      MakeIndex(MakeKnnData(random_, kind, DataType::kFloat32, 3100, 9, is_tree ? 3 : 33),
                {3000, 3100}, {.algorithm = algorithm});
      ExpectEveryQuestionExact({}, 20, kind == DataKind::kClustered ? 50 : 5);
      KeepLive([](int64_t row) { return row % 7 != 0; });
      for (const int64_t share : {0, 4, 900}) ExpectEveryQuestionExact(Scattered(share));
    }
  }
}

TEST_P(RadiusTest, InnerProducts) {
  Open(64 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kLattice, DataType::kFloat32, 2000, 9, 16), {2000},
            {Metric::kInnerProduct});
  ExpectEveryQuestionExact({});
}

// The lists fill neither the log nor one page, and the rows are fetched or streamed.
TEST_P(RadiusTest, LittleMemory) {
  for (const size_t budget : {kMiB, 3 * kMiB}) {
    Open(budget);
    MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 12000, 12, 33), {12000},
              {Metric::kCosine, Algorithm::kBruteForce});
    KeepLive([](int64_t row) { return row % 11 != 0; });
    ExpectEveryQuestionExact({}, 900);
    EXPECT_TRUE(FailsWith(Ask(MakeRadius(CorpusOf({}, false), data_.queries.spec, {}, {2}), false),
                          absl::StatusCode::kResourceExhausted, "one query has 10909 points"));
  }
}

TEST_P(RadiusTest, TheRimIsDecidedByTheDistanceThatWouldBeReturned) {
  Open(64 * kMiB);
  const auto rows = [&](const Tensor& points, const Tensor& query, Metric metric, double radius) {
    return ValuesOf<int64_t>(Within(points, query, metric, {radius}).value()[1]);
  };
  const Tensor line = Tensor::Of<float>({3, 1}, {1, 3, 5});
  const Tensor zero = Tensor::Of<float>({1, 1}, {0});
  EXPECT_THAT(rows(line, zero, Metric::kEuclidean, 4), ElementsAre(0, 1));
  EXPECT_THAT(rows(line, zero, Metric::kSquaredEuclidean, 4), ElementsAre(0));
  EXPECT_THAT(rows(line, zero, Metric::kEuclidean, HUGE_VAL), ElementsAre(0, 1, 2));
  EXPECT_THAT(rows(Tensor::Of<double>({1, 3}, {1, 1, 1}), Tensor::Of<double>({1, 3}, {0, 0, 0}),
                   Metric::kEuclidean, 1.7320508075688772),
              ElementsAre(0));
  EXPECT_THAT(rows(Tensor::Of<float>({3, 1}, {1, 3, -2}), Tensor::Of<float>({1, 1}, {1}),
                   Metric::kInnerProduct, 2),
              ElementsAre(1));
  EXPECT_TRUE(FailsWith(Within(line, zero, Metric::kEuclidean, {-1}),
                        absl::StatusCode::kInvalidArgument, "radius is -1"));
  EXPECT_TRUE(FailsWith(Within(line, zero, Metric::kEuclidean, {.radius = 9, .max_list_bytes = 35}),
                        absl::StatusCode::kResourceExhausted, "have 3 points"));
}

// A GPU gives each of the two long lists several work-groups, and each of the others one.
TEST_P(RadiusTest, AFewLongListsAmongShortOnes) {
  Open(64 * kMiB);
  constexpr int64_t kPoints = 6500;
  constexpr int64_t kQueries = 100;
  std::vector<int64_t> rows(kPoints);
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::shuffle(rows, std::mt19937(1));
  std::vector<float> places(kPoints);
  for (int64_t place = 0; place < kPoints; ++place) places[rows[place]] = static_cast<float>(place);
  std::vector<double> radii(kQueries, 2);
  radii[1] = kPoints - 1;
  radii[kQueries - 2] = 2100;
  std::vector<int64_t> expected;
  for (const double radius : radii) {
    expected.insert(expected.end(), rows.begin(), rows.begin() + static_cast<int>(radius) + 1);
  }
  const Tensor points = Tensor::Of({kPoints, 1}, places);
  const Tensor zeros = Tensor::Of({kQueries, 1}, std::vector<float>(kQueries));
  const Tensor given = Tensor::Of({kQueries}, radii);
  ASSERT_OK_AND_ASSIGN(
      const OperationPtr search,
      MakeRadius(knn::Corpus::OfPoints(points.spec, {}).value(), zeros.spec, given.spec, {}));
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> found, Run(*search, {points, zeros, given}));
  EXPECT_TRUE(ValuesOf<int64_t>(found[1]) == expected);
}

// With so many bins, a CPU takes these queries in several pages, and on a GPU they share tallies.
TEST_P(RadiusTest, TheMostBins) {
  Open(1024 * kMiB);
  constexpr int64_t kCount = 100;
  std::vector<float> places(kCount);
  std::iota(places.begin(), places.end(), 0);
  std::vector<double> edges(65537);
  std::iota(edges.begin(), edges.end(), 0);
  std::vector<int64_t> expected(edges.size() - 1);
  for (int64_t gap = 1; gap < kCount; ++gap) expected[gap - 1] = 2 * (kCount - gap);
  const Tensor line = Tensor::Of({kCount, 1}, places);
  ASSERT_OK_AND_ASSIGN(
      const OperationPtr count,
      MakePairCounts(knn::Corpus::OfPoints(line.spec, {}).value(), line.spec, {edges}));
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> found, Run(*count, {line, line}));
  EXPECT_TRUE(ValuesOf<int64_t>(found[0]) == expected);
}

TEST_P(RadiusTest, WeightsOfVeryDifferentSizesAreAddedExactly) {
  Open(64 * kMiB);
  const Tensor points = Tensor::Of<float>({4, 1}, {1, 2, 3, 9});
  const Tensor query = Tensor::Of<float>({1, 1}, {0});
  const Tensor weights = Tensor::Of<double>({4}, {0x1p60, 0.1, -0x1p60, -3});
  ASSERT_OK_AND_ASSIGN(const OperationPtr count,
                       MakePairCounts(knn::Corpus::OfPoints(points.spec, {}).value(), query.spec,
                                      {.edges = {0, 3, 9}, .point_weights = {weights.spec}}));
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> found, Run(*count, {points, query, weights}));
  EXPECT_THAT(ValuesOf<double>(found[0]), ElementsAre(0.1, -3));

  // The same with the sides exchanged, and a weight whose products need more than 64 bits.
  const Tensor copies = Tensor::Of({1024, 1}, std::vector<float>(1024));
  const Tensor of_copies = Tensor::Of({1024}, std::vector<double>(1024, -0x1p-20));
  ASSERT_OK_AND_ASSIGN(const OperationPtr exchanged,
                       MakePairCounts(knn::Corpus::OfPoints(copies.spec, {}).value(), points.spec,
                                      {.edges = {0, 3, 9},
                                       .point_weights = {of_copies.spec},
                                       .query_weights = {weights.spec}}));
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> totals,
                       Run(*exchanged, {copies, points, of_copies, weights}));
  EXPECT_THAT(ValuesOf<double>(totals[0]), ElementsAre(-0.1 / 1024, 3.0 / 1024));
}

TEST_P(RadiusTest, ATinyWeightCountsBesideAHugeOneInAnotherBin) {
  Open(64 * kMiB);
  // Point i and query i are a pair of bin i, and no others are near.
  const Tensor points = Tensor::Of<float>({4, 1}, {1, 102, 203, 304});
  const Tensor queries = Tensor::Of<float>({4, 1}, {0, 100, 200, 300});
  const Tensor of_points = Tensor::Of<double>({4}, {1e-200, 1e100, -0.1, 0x1p-1074});
  const Tensor of_queries = Tensor::Of<double>({4}, {0x1p-300, 0x1p-20, 0x1p-600, 0x1p1000});
  ASSERT_OK_AND_ASSIGN(const OperationPtr count,
                       MakePairCounts(knn::Corpus::OfPoints(points.spec, {}).value(), queries.spec,
                                      {.edges = {0, 1, 2, 3, 4, 5},
                                       .point_weights = {of_points.spec},
                                       .query_weights = {of_queries.spec}}));
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> found,
                       Run(*count, {points, queries, of_points, of_queries}));
  EXPECT_THAT(ValuesOf<double>(found[0]),
              ElementsAre(1e-200 * 0x1p-300, 1e100 * 0x1p-20, -0.1 * 0x1p-600, 0x1p-74, 0));
}

}  // namespace
}  // namespace clserve
