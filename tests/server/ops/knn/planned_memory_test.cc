// A search holds no memory that it has neither planned nor claimed.

#include <numeric>

#include "server/ops/knn/listed_queries.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/search_plan.h"
#include "server/ops/knn/segments/sources.h"
#include "server/ops/knn/tree_supply.h"
#include "tests/server/ops/knn/filtered_index.h"

namespace clserve::knn {
namespace {

class PlannedMemoryTest : public FilteredIndexTest {
 protected:
  void TearDown() override { queue().set_reservation(nullptr); }

  CommandQueue& queue() const { return **queue_; }

  // Charges the queue's further allocations to a job with this plan.
  void Reserve(const MemoryNeed& need) {
    reservation_ = queue().device().reservations().TryReserve(need);
    queue().set_reservation(reservation_.get());
  }
  size_t ReservedBytes() const { return reservation_->need().TotalDeviceBytes(); }

  Rows RowsOnDevice(int64_t count, int64_t d) {
    const Tensor rows = RandomNormal(random_, {DataType::kFloat32, {count, d}});
    return {Space::Of(DataType::kFloat32, d, {}), count,
            Value::Borrowing(rows)->On(queue()).value()};
  }

  // Of a search of the index for `k` neighbours of this many queries.
  SearchPlan PlanOf(int64_t queries, int64_t k) const {
    const Corpus corpus = Corpus::OfIndex(snapshot_).value();
    const SearchSpec spec{.space = corpus.spec().space, .options = corpus.spec().options, .k = k};
    return SearchPlan::Make(queue().facts(), SegmentsOf(*snapshot_), spec, queries).value();
  }

 private:
  std::unique_ptr<Reservation> reservation_;
};

INSTANTIATE_TEST_SUITE_P(Variants, PlannedMemoryTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

TEST_P(PlannedMemoryTest, RetriesWithinRetriesShareTheScratchMemory) {
  constexpr int64_t kQueries = 20'000;
  constexpr int kDeepest = 4;
  constexpr uint32_t kFoundRow = 7;
  Open(16 * kMiB);
  SearchTask task{.queries = RowsOnDevice(kQueries, 4)};
  ASSERT_OK(task.AllocateResults(queue()));
  std::vector<uint32_t> all(kQueries);
  std::iota(all.begin(), all.end(), 0);
  ASSERT_OK_AND_ASSIGN(const Buffer which, queue().Upload(std::move(all)));

  Reserve({.device_bytes = ScratchBytes(queue().facts())});
  const std::function<absl::Status(const SearchTask&, int)> retry = [&](const SearchTask& some,
                                                                        int depth) {
    if (depth == kDeepest) return queue().Fill(some.rows, kFoundRow);
    return SearchListedQueries(queue(), some, which, some.queries.count,
                               [&](const SearchTask& fewer) { return retry(fewer, depth + 1); });
  };
  ASSERT_OK(retry(task, 0));
  EXPECT_THAT(queue().Fetch<uint32_t>(task.rows, kQueries).value(), testing::Each(kFoundRow));
}

TEST_P(PlannedMemoryTest, TheIdsOfPooledNeighboursCountAsHostMemory) {
  constexpr int64_t kQueries = 12;
  constexpr int64_t kNeighbours = 10;
  Open(14 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 25000, kQueries, 100),
            {25000}, {});
  ASSERT_OK_AND_ASSIGN(const OperationPtr search, MakeKnn(Corpus::OfIndex(snapshot_).value(),
                                                          data_.queries.spec, {kNeighbours}));
  const auto search_with_room_for = [&](size_t bytes) {
    Budget& host = machine_->host;
    const Budget::Lease others = host.Reserve(host.limit() - host.used() - bytes).value();
    return Run(*search, {data_.queries}).status();
  };
  EXPECT_OK(search_with_room_for(PlanOf(kQueries, kNeighbours).host_bytes));
  const size_t results = kQueries * kNeighbours * (sizeof(int64_t) + sizeof(float));
  EXPECT_TRUE(
      FailsWith(search_with_room_for(results), absl::StatusCode::kResourceExhausted, "the host"));
}

TEST_P(PlannedMemoryTest, ATreeOfGatheredRowsIsClaimedBesideThem) {
  Open(256 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 20000, 1, 40), {20000}, {});
  ASSERT_OK_AND_ASSIGN(const Corpus corpus, Corpus::OfIndex(snapshot_, Scattered(50).terms));
  ASSERT_OK_AND_ASSIGN(const Scope scope, corpus.ScopeOn(queue(), *snapshot_));
  const Demand demand{.queries = 100'000, .k = 1};
  const SearchPlan plan = PlanOf(demand.queries, demand.k);
  Reserve(plan.Need());
  int gathered_sources = 0;
  ASSERT_OK(ForEachSource(queue(), plan.placement, scope, demand, [&](const Source& source) {
    gathered_sources += source.numbering.origins ? 1 : 0;
    const size_t with_rows = ReservedBytes();
    EXPECT_GT(with_rows, plan.Need().TotalDeviceBytes());
    // In this many dimensions no plan has room for a tree, and brute force is said to take long.
    TreeSupply trees({}, {});
    const Workload work{queue().facts(), source.points.space(), source.points.count(),
                        demand.queries, demand.k};
    ASSIGN_OR_RETURN(const TreePtr tree,
                     trees.FullTreeFor(queue(), source.points, work, /*without_tree=*/1e9));
    EXPECT_GE(ReservedBytes(), with_rows + tree->bytes());
    return absl::OkStatus();
  }));
  EXPECT_EQ(gathered_sources, 1);
}

TEST_P(PlannedMemoryTest, TheTreeOfOnePartitionAmongSeveralCanBeEvicted) {
  constexpr int64_t kPoints = 50'000;
  Open(8 * kMiB);
  TreeSupply trees({.algorithm = Algorithm::kKdTree}, {.segment_points = 2 * kPoints});
  {
    const Points points(RowsOnDevice(kPoints, 3));
    const Workload work{queue().facts(), points.space(), kPoints, 1, 1};
    ASSERT_OK_AND_ASSIGN(const TreePtr tree, trees.FullTreeFor(queue(), points, work, 0));
    ASSERT_GT(tree->bytes(), 0);
  }
  EXPECT_OK(queue().Allocate(queue().facts().max_buffer_bytes));
}

TEST_P(PlannedMemoryTest, PagesForOneTreeOnAGpuLeaveTheirResultsToTheOutputs) {
  constexpr int64_t kQueries = 12'000;
  constexpr int64_t kNeighbours = 16;
  Open(64 * kMiB);
  MakeIndex(MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 300, kQueries, 3), {300},
            {.algorithm = Algorithm::kKdTree});
  EXPECT_EQ(PlanOf(kQueries, kNeighbours).page_queries,
            HasGpuShape(queue().facts()) ? kQueries : kQueries / 2);
  ExpectExact({}, kNeighbours);
}

}  // namespace
}  // namespace clserve::knn
