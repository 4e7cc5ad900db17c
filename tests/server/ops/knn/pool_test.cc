// A search through pools has the bits of a naive scan, for every query that it says is finished.

#include "server/ops/knn/brute_force/pool.h"

#include "server/ops/knn/short_rows/principal_axes.h"
#include "tests/server/ops/knn/filtered_index.h"

namespace clserve::knn {
namespace {

class PoolTest : public FilteredIndexTest {
 protected:
  static constexpr int64_t kNeighbours = 5;

  // Pools the points from three screens in each format. Returns the most queries that one format
  // left unfinished.
  int64_t CheckPools(const KnnData& data, Metric metric, const Axes* axes = nullptr) {
    const Space space = Space::Of(data.points.spec.dtype, data.points.spec.shape[1], {metric});
    const Tensor expected =
        reference::Knn(data.points, data.queries, {kNeighbours}, metric).indices;
    int64_t most = 0;
    for (const ScreenFormat& format : ScreenFormat::AllOfWidth(
             (*queue_)->facts(), space, axes != nullptr ? axes->width : space.d)) {
      SCOPED_TRACE(NameOf(format.code));
      const absl::StatusOr<int64_t> unfinished = Check(space, format, axes, data, expected);
      EXPECT_OK(unfinished);
      most = std::max(most, unfinished.value_or(0));
    }
    return most;
  }

  void ExpectExactSearch(const KnnOptions& options) {
    reference::Neighbours expected = Expected(data_.queries, KeepsAll, options.k);
    for (int64_t i = 0; options.max_distance && i < expected.indices.spec.elements(); ++i) {
      if (expected.distances.As<float>()[i] <= *options.max_distance) continue;
      expected.indices.As<int64_t>()[i] = -1;
      expected.distances.As<float>()[i] = INFINITY;
    }
    ASSERT_OK_AND_ASSIGN(const OperationPtr search,
                         MakeKnn(Corpus::OfIndex(snapshot_).value(), data_.queries.spec, options));
    ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> found, Run(*search, {data_.queries}));
    EXPECT_TRUE(SameTensor(found[0], expected.indices));
    EXPECT_TRUE(SameTensor(found[1], expected.distances));
  }

  double inflation_ = 4;

 private:
  absl::StatusOr<int64_t> Check(const Space& space, const ScreenFormat& format, const Axes* axes,
                                const KnnData& data, const Tensor& expected) {
    CommandQueue& queue = **queue_;
    const int64_t n = data.points.spec.shape[0];
    const int64_t m = data.queries.spec.shape[0];
    ASSIGN_OR_RETURN(const Buffer given, Value::Borrowing(data.queries)->On(queue));
    ASSIGN_OR_RETURN(
        Rows queries,
        Preparer::ForQueries(space, data.queries.spec.dtype).Prepare(queue, given, 0, m));
    SearchTask task{.queries = std::move(queries), .k = kNeighbours};
    RETURN_IF_ERROR(task.AllocateResults(queue));

    const ValuePtr matrix = Value::Mapped(data.points);
    ValueSizes sizes;
    const auto rows_from = [&](int64_t first, int64_t end) {
      return Points({space, matrix.get(), &sizes, first, end - first}, 16 * kScreenBlock, 0);
    };
    ASSIGN_OR_RETURN(Pools pools, Pools::Start(queue, task, inflation_));
    int64_t first = 0;
    for (const int64_t end : {n / 2, n / 2 + 3, n}) {
      const Points part = rows_from(first, end);
      ASSIGN_OR_RETURN(const Frame frame, ChooseFrame(queue, part, format, axes));
      ASSIGN_OR_RETURN(const Screen screen, Screen::Build(queue, part, format, frame));
      RETURN_IF_ERROR(pools.Add(screen, std::exchange(first, end), part.count(), nullptr));
    }
    ASSIGN_OR_RETURN(const Pools::Outcome outcome, pools.Measure(rows_from(0, n), /*earlier=*/{}));

    ASSIGN_OR_RETURN(const std::vector<uint32_t> unfinished,
                     queue.Fetch<uint32_t>(outcome.unfinished, outcome.unfinished_count));
    ASSIGN_OR_RETURN(const std::vector<uint32_t> rows,
                     queue.Fetch<uint32_t>(task.rows, m * kNeighbours));
    for (int64_t i = 0; i < m * kNeighbours; ++i) {
      if (std::ranges::count(unfinished, i / kNeighbours) > 0) continue;
      EXPECT_EQ(rows[i], expected.As<int64_t>()[i]) << "query " << i / kNeighbours;
    }
    return outcome.unfinished_count;
  }
};

// Small enough for Oclgrind.
using PoolKnnKernelTest = PoolTest;

INSTANTIATE_TEST_SUITE_P(Variants, PoolTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, PoolKnnKernelTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

TEST_P(PoolKnnKernelTest, AdmitsAndLists) {
  Open(64 * kMiB);
  inflation_ = 1;
  const KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 200, 2, 3);
  EXPECT_EQ(CheckPools(data, Metric::kEuclidean), 0);
}

TEST_P(PoolTest, FinishesEveryQueryOfNormalData) {
  Open(64 * kMiB);
  for (const DataType type : {DataType::kFloat32, DataType::kFloat64}) {
    const KnnData data = MakeKnnData(random_, DataKind::kNormal, type, 9001, 40, 37);
    for (const Metric metric : {Metric::kEuclidean, Metric::kInnerProduct}) {
      EXPECT_EQ(CheckPools(data, metric), 0) << NameOf(type) << static_cast<int>(metric);
    }
  }
}

TEST_P(PoolTest, LosesNoNeighbourOfAwkwardData) {
  Open(64 * kMiB);
  // The smallest pools leave the least room for a wrong bound.
  inflation_ = 1;
  for (const DataKind kind : kAllDataKinds) {
    const KnnData data = MakeKnnData(random_, kind, DataType::kFloat32, 5001, 20, 37);
    for (const Metric metric : {Metric::kEuclidean, Metric::kInnerProduct}) {
      SCOPED_TRACE(absl::StrCat(NameOf(kind), " metric=", static_cast<int>(metric)));
      const int64_t unfinished = CheckPools(data, metric);
      if (kind == DataKind::kDuplicated) {
        EXPECT_GT(unfinished, 0);
      }
    }
  }
}

TEST_P(PoolTest, TakesBitsOnTensorCores) {
  Open(64 * kMiB);
  if ((*queue_)->facts().tensor_cores == TensorCores::kNone) GTEST_SKIP();
  const KnnData data = {RandomBits(random_, {DataType::kUint8, {5001, 37}}),
                        RandomBits(random_, {DataType::kUint8, {20, 37}})};
  EXPECT_EQ(CheckPools(data, Metric::kHamming), 0);
}

TEST_P(PoolTest, SaysSoWhereShortRowsLetTooManyPass) {
  Open(64 * kMiB);
  const KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat64, 5001, 20, 41);
  const PrincipalAxes axes(ValuesOf<double>(data.points), 41, /*of_products=*/false);
  const Axes few = axes.Leading(8);
  EXPECT_EQ(CheckPools(data, Metric::kEuclidean, &few), 20);
  const Axes most = axes.Leading(40);
  EXPECT_EQ(CheckPools(data, Metric::kEuclidean, &most), 0);
}

TEST_P(PoolTest, AnIndexWhoseRowsDoNotFit) {
  for (const DataKind kind : {DataKind::kNormal, DataKind::kDuplicated, DataKind::kSorted}) {
    SCOPED_TRACE(NameOf(kind));
    Open(14 * kMiB);
    const Metric metric = kind == DataKind::kNormal ? Metric::kCosine : Metric::kEuclidean;
    MakeIndex(MakeKnnData(random_, kind, DataType::kFloat32, 26000, 12, 100), {25000, 26000},
              {metric});
    ExpectExactSearch({10});
    ExpectExactSearch({10, 0.65});
    KeepLive([](int64_t row) { return row % 3 != 0; });
    ExpectExactSearch({3});
  }
}

TEST_P(PoolTest, AnIndexWithSomeOfItsRowsOnTheDevice) {
  constexpr int64_t kCount = 26000;
  for (const auto& [kind, metric] : {std::pair{DataKind::kNormal, Metric::kEuclidean},
                                     {DataKind::kNormal, Metric::kInnerProduct},
                                     {DataKind::kDuplicated, Metric::kEuclidean},
                                     {DataKind::kSorted, Metric::kEuclidean}}) {
    SCOPED_TRACE(absl::StrCat(NameOf(kind), " metric=", static_cast<int>(metric)));
    Open(18 * kMiB);
    MakeIndex(MakeKnnData(random_, kind, DataType::kFloat32, kCount, 12, 100), {kCount}, {metric});
    for (const int64_t k : {1, 10, 10}) ExpectExactSearch({k});
    const int64_t full_rows = DescribeWithResidences(*snapshot_).residences.at(0).full_rows;
    EXPECT_GT(full_rows, 0);
    EXPECT_LT(full_rows, kCount);
  }
}

}  // namespace
}  // namespace clserve::knn
