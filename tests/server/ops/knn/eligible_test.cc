// Whichever rows are deleted or filtered out, and however they are then searched, the result has
// the bits of a naive scan of the others.

#include "tests/server/ops/knn/filtered_index.h"
#include "tests/server/ops/knn/flat_rows.h"

namespace clserve {
namespace {

class EligibleTest : public FilteredIndexTest {
 protected:
  void ExpectEveryFilterExact(int64_t k) {
    const int64_t n = data_.points.spec.shape[0];
    for (const TestFilter& filter :
         {TestFilter(), Scattered(0), Scattered(3), Scattered(200), Scattered(950), From(n / 3),
          From(n - 3), DenyingEvery(9, n)}) {
      ExpectExact(filter, k, 2);
    }
  }

  // Makes the last segment anew, as a change does, so that the device has nothing of it.
  void ForgetLastSegment() {
    Snapshot changed = *snapshot_;
    LiveSegment& last = changed.segments.back();
    last = MakeSegment(last.points, *last.labels, changed.info.options).value();
    snapshot_ = std::make_shared<const Snapshot>(std::move(changed));
  }
};

// Small enough for Oclgrind.
using EligibleKnnKernelTest = EligibleTest;

INSTANTIATE_TEST_SUITE_P(Variants, EligibleTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, EligibleKnnKernelTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());

TEST_P(EligibleKnnKernelTest, HidesAndTestsRows) {
  Open(64 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 515, 2, 3), {515},
            {.algorithm = Algorithm::kBruteForce});
  KeepLive([](int64_t row) { return row % 50 != 0; });
  ExpectExact({}, 3);
  ExpectExact(Scattered(950), 3);
  KeepLive([](int64_t row) { return row % 3 == 0; });
  ExpectExact({}, 3);
}

TEST_P(EligibleTest, BruteForceOverSeveralSegments) {
  Open(64 * kMiB);
  for (const DataKind kind : {DataKind::kSorted, DataKind::kLattice, DataKind::kDuplicated}) {
    SCOPED_TRACE(NameOf(kind));
    const Metric metric = kind == DataKind::kLattice ? Metric::kInnerProduct : Metric::kEuclidean;
    MakeIndex(MakeKnnData(random_, kind, DataType::kFloat32, 6100, 37, 16), {5001, 6000, 6100},
              {metric, Algorithm::kBruteForce});
    ExpectEveryFilterExact(10);
    KeepLive([](int64_t row) { return row % 7 != 0 && row < 6000; });
    ExpectEveryFilterExact(kind == DataKind::kSorted ? 70 : 1);
  }
}

// So few rows are deleted that the first search leaves them in the screen, where they fill its
// lists.
TEST_P(EligibleTest, DeletedRowsThatCrowdAroundTheQueries) {
  Open(64 * kMiB);
  constexpr int64_t kCount = 30'000;
  constexpr int64_t kDeleted = 5900;
  KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, kCount, 37, 16);
  for (float& value : data.points.As<float>().first(kDeleted * 16)) value /= 100;
  for (float& value : data.queries.As<float>()) value /= 100;
  MakeIndex(data, {kCount}, {.algorithm = Algorithm::kBruteForce});
  KeepLive([](int64_t row) { return row >= kDeleted; });
  ExpectExact({}, 10, 3);
}

TEST_P(EligibleTest, ShortRows) {
  const ShortenedSize size;
  Open(size.Budget(512 * kMiB));
  MakeIndex({FlatRows<float>(random_, size.count, size.d), FlatRows<float>(random_, 3, size.d)},
            {size.count}, {.algorithm = Algorithm::kBruteForce});
  // No screen of full rows is this small.
  EXPECT_LT(HeldBytes(), size.count * (size.d * sizeof(float) + sizeof(int64_t) + size.d));
  KeepLive([](int64_t row) { return row % 7 != 0; });
  ExpectExact({}, 10);
  ExpectExact(Scattered(800), 10);
}

TEST_P(EligibleTest, TheTree) {
  Open(64 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kSorted, DataType::kFloat32, 9000, 37, 3), {9000},
            {.algorithm = Algorithm::kKdTree});
  ExpectEveryFilterExact(10);
  KeepLive([](int64_t row) { return row % 7 != 0 && (row < 3000 || row > 5000); });
  ExpectEveryFilterExact(10);
}

TEST_P(EligibleTest, TheTreeWhenTheRegionAroundTheQueriesIsEmptied) {
  Open(256 * kMiB);
  constexpr int64_t kCount = 60000;
  constexpr int64_t kEmptied = 25000;
  for (const std::vector<double>& box : {std::vector<double>{}, {40, 40, 40}}) {
    // The first rows lie around the queries, and the others to one side of them.
    KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, kCount, 60, 3);
    for (int64_t row = kEmptied; row < kCount; ++row) data.points.As<float>()[3 * row] += 12;
    MakeIndex(std::move(data), {kCount}, {.algorithm = Algorithm::kKdTree, .box = box});
    // The second search uses the boxes that the first has fitted.
    ExpectExact(From(kEmptied), 10, 2);
    ExpectExact(From(kEmptied / 2), 10);
    // The index's own boxes still hold every point.
    ExpectExact({}, 10);
    KeepLive([](int64_t row) { return row >= kEmptied; });
    ExpectExact({}, 10);
  }
}

TEST_P(EligibleTest, TheTreeWithAWorkItemForEachQuery) {
  Open(256 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kLattice, DataType::kFloat32, 700, 600, 3), {700},
            {.algorithm = Algorithm::kKdTree});
  KeepLive([](int64_t row) { return row % 20 != 0; });
  ExpectExact({}, 10);
  // For this many neighbours, candidates are inserted in batches.
  ExpectExact({}, 17);
}

TEST_P(EligibleTest, RowsThatAreFetchedOrStreamed) {
  for (const size_t budget : {kMiB, 3 * kMiB}) {
    Open(budget);
    const Metric metric = budget == kMiB ? Metric::kEuclidean : Metric::kCosine;
    const int64_t queries = budget == kMiB ? 150 : 5;
    MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 16000, queries, 33),
              {15000, 16000}, {metric, Algorithm::kBruteForce});
    KeepLive([](int64_t row) { return row % 11 != 0 && (row < 9000 || row > 12000); });
    ExpectEveryFilterExact(10);
  }
}

TEST_P(EligibleTest, SegmentsThatAreLargeEnoughForTheDeviceToApplyTheFilter) {
  // With the smaller budgets, rows are gathered in pieces, fetched or streamed.
  for (const size_t budget : {kMiB, 4 * kMiB, 16 * kMiB}) {
    Open(budget);
    MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 41000, 9, 33),
              {40001, 41000}, {.algorithm = Algorithm::kBruteForce});
    ExpectExact(Scattered(100), 10, 3);
    ExpectExact(Both(Scattered(100), DenyingEvery(3, 41000)), 10);
    KeepLive([](int64_t row) { return row % 11 != 0 && (row < 9000 || row > 12000); });
    ExpectEveryFilterExact(10);
  }
}

TEST_P(EligibleTest, TheRowsOfASmallChangeGetATreeOnlyWhenThatPays) {
  Open(64 * kMiB);
  KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 9000, 40, 3);
  MakeIndex(data, {4000, 9000}, {.algorithm = Algorithm::kKdTree});
  const size_t with_both_trees = HeldBytes();
  ForgetLastSegment();
  data_.queries = RowsOf(data.queries, 0, 1);
  ExpectExact({}, 10);
  EXPECT_LT(HeldBytes(), with_both_trees);
  data_.queries = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 1, 2000, 3).queries;
  ExpectExact({}, 10, 4);
  EXPECT_EQ(HeldBytes(), with_both_trees);
  data_.queries = RowsOf(data.queries, 0, 3);
  KeepLive([](int64_t row) { return row % 9 != 0; });
  ExpectExact({}, 10);
}

TEST_P(EligibleTest, TheNewestRowsAreLoadedOnlyAfterSomeSearches) {
  Open(64 * kMiB);
  for (const Metric metric : {Metric::kEuclidean, Metric::kCosine}) {
    MakeIndex(MakeKnnData(random_, DataKind::kLattice, DataType::kFloat32, 900, 5, 8), {600, 900},
              {metric});
    for (const TestFilter& filter : {TestFilter(), Scattered(300), Scattered(0)}) {
      ForgetLastSegment();
      KeepLive([](int64_t row) { return row % 7 != 0; });
      ExpectExact(filter, 10);
      EXPECT_EQ(DescribeWithResidences(*snapshot_).residences.at(0).full_rows, 600);
    }
    ExpectExact({}, 10, 8);
    EXPECT_EQ(DescribeWithResidences(*snapshot_).residences.at(0).full_rows, 900);
  }
}

TEST_P(EligibleTest, LaterSegmentsAreSearchedBeforeEarlierResultsAreFinal) {
  Open(512 * kMiB);
  // The lists of a screen overflow on some of these kinds.
  for (const DataKind kind : kAllDataKinds) {
    SCOPED_TRACE(NameOf(kind));
    MakeIndex(MakeKnnData(random_, kind, DataType::kFloat32, 12100, 5, 16),
              {5000, 9000, 12000, 12100}, {.algorithm = Algorithm::kBruteForce});
    ExpectExact({}, 10, 2);
    ExpectExact(Scattered(800), 300);
  }
  // The walk of the first segment stops in the emptied region, before it has found the neighbours.
  KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 70000, 20, 3);
  for (int64_t row = 25000; row < 70000; ++row) data.points.As<float>()[3 * row] += 12;
  MakeIndex(std::move(data), {60000, 69000, 70000}, {.algorithm = Algorithm::kKdTree});
  KeepLive([](int64_t row) { return row >= 25000; });
  ExpectExact({}, 10, 2);
}

TEST_P(EligibleTest, OnlyTheLastOfManyEqualRowsMatchOrAreLive) {
  Open(64 * kMiB);
  constexpr int64_t kCount = 5000;
  MakeIndex({Tensor::Of({kCount, 3}, std::vector<float>(kCount * 3, 1)),
             Tensor::Of({40, 3}, std::vector<float>(120, 0))},
            {kCount}, {.algorithm = Algorithm::kBruteForce});
  // This finds the copies, which later searches then hide.
  ExpectExact({}, 3, 2);
  ExpectExact(From(kCount - 3), 3);
  for (const int64_t first : {int64_t{2}, kCount - 3}) {
    KeepLive([=](int64_t row) { return row >= first; });
    ExpectExact({}, 3);
  }
}

TEST_P(EligibleTest, AFilterThatIsUsedOftenGetsACopyThatOutlastsDeletions) {
  if (GetParam().device.emulate_tensor_cores) GTEST_SKIP() << "an emulated screen saves no time";
  Open(64 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 30000, 20, 16), {30000},
            {.algorithm = Algorithm::kBruteForce});
  ExpectExact({}, 10);
  const size_t before = HeldBytes();
  constexpr size_t kCopyBytes = 6000 * 16 * sizeof(float);
  for (int i = 0; i < 50 && HeldBytes() < before + kCopyBytes; ++i) ExpectExact(Scattered(200), 10);
  ASSERT_GE(HeldBytes(), before + kCopyBytes);
  KeepLive([](int64_t row) { return row % 3 != 0; });
  ExpectExact(Scattered(200), 10, 2);
  KeepLive([](int64_t row) { return ValueOf(row) >= 200; });
  ExpectExact(Scattered(200), 10);
}

TEST_P(EligibleTest, SearchesWithDifferentFiltersRunAsOne) {
  Open(64 * kMiB);
  constexpr int64_t kCount = 20000;
  MakeIndex(MakeKnnData(random_, DataKind::kSorted, DataType::kFloat32, kCount, 16, 16),
            {19000, kCount}, {.algorithm = Algorithm::kBruteForce});
  KeepLive([](int64_t row) { return row % 7 != 0; });
  const std::vector filters = {
      Scattered(900),          Scattered(500),
      From(kCount / 2),        Scattered(2),
      Scattered(900),          Scattered(0),
      DenyingEvery(2, kCount), Both(Scattered(900), DenyingEvery(3, kCount))};
  std::vector<MergedPart> parts;
  for (const TestFilter& filter : filters) {
    parts.push_back({MakeKnn(knn::Corpus::OfIndex(snapshot_, filter.terms).value(),
                             RowsOf(data_.queries, 0, 2).spec, {5})
                         .value(),
                     2});
    ASSERT_EQ(parts.back().operation->RowwiseKey(), parts[0].operation->RowwiseKey());
  }
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> found,
                       Run(*parts[0].operation->Merged(parts), {data_.queries}));
  for (int64_t i = 0; i < std::ssize(filters); ++i) {
    const reference::Neighbours expected =
        Expected(RowsOf(data_.queries, 2 * i, 2), filters[i].keeps, 5);
    EXPECT_TRUE(SameTensor(RowsOf(found[0], 2 * i, 2), expected.indices)) << i;
    EXPECT_TRUE(SameTensor(RowsOf(found[1], 2 * i, 2), expected.distances)) << i;
  }
}

}  // namespace
}  // namespace clserve
