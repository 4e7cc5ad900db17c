#include "server/ops/knn/knn.h"

#include <utility>

#include "server/opencl/device.h"
#include "server/ops/knn/index_search.h"
#include "server/ops/knn/memory_budget.h"

namespace clserve {
namespace knn {
namespace {

// A search of points with fewer queries is not split over devices, since each of them would have to
// load all the points.
constexpr int64_t kQueriesWorthSplitting = 4096;

// The operation of MakeIndexLoad and MakeIndexCheck.
class IndexLoad final : public Operation {
 public:
  IndexLoad(SnapshotPtr snapshot, bool checks_sizes, bool only_checks)
      : snapshot_(std::move(snapshot)), checks_sizes_(checks_sizes), only_checks_(only_checks) {}

  std::vector<TensorSpec> OutputSpecs() const override { return {}; }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device,
                                        std::span<const PlannedInput> /*inputs*/,
                                        std::span<const PlannedOutput> /*outputs*/) const override {
    ASSIGN_OR_RETURN(const SearchPlan plan, PlanOn(device.facts()));
    return plan.Need();
  }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> /*inputs*/) const override {
    ASSIGN_OR_RETURN(const SearchPlan plan, PlanOn(queue.facts()));
    if (!only_checks_) MoveCrowdingPointsToHost(queue, plan.placement);
    RETURN_IF_ERROR(ForEachSource(queue, plan.placement, {}, {}, [&](const Source& source) {
      // Streaming has checked the rows of a temporary source, and nothing of them is kept.
      return source.is_temporary ? absl::OkStatus() : source.searcher.Build(queue, source.points);
    }));
    if (checks_sizes_) RETURN_IF_ERROR(CheckNotAllTiny(*snapshot_));
    return Outcome{};
  }

  double ExtraSeconds(const DeviceFacts& facts) const override {
    return SearchSeconds(facts, SegmentsOf(*snapshot_), 0, 1);
  }

 private:
  // The value that a segment was made from may lie on the device. Every search reads it, so it
  // never becomes the least recently used, and the partitions' screens would be evicted in its
  // place. So it moves to the host if there is no room for both.
  void MoveCrowdingPointsToHost(CommandQueue& queue, const Placement& placement) const {
    for (const Placement::Placed& placed : placement.placed()) {
      Value& points = *snapshot_->segments[placed.number].points;
      const bool is_searched = placed.full_rows == placed.rows.count &&
                               placed.layout.partition_rows == placed.rows.count;
      if (!is_searched && points.spec().bytes() > placement.spare_bytes()) points.Evict(queue);
    }
  }

  // Building takes no more memory than a search for one neighbour that has to build.
  absl::StatusOr<SearchPlan> PlanOn(const DeviceFacts& facts) const {
    const IndexInfo& info = snapshot_->info;
    ASSIGN_OR_RETURN(const SegmentSpec spec, CheckPoints(info.points, std::nullopt, info.options));
    const std::vector<SegmentPtr> segments = SegmentsOf(*snapshot_);
    ASSIGN_OR_RETURN(
        SearchPlan plan,
        SearchPlan::Make(facts, segments, {spec.space, spec.options, spec.space.type}, 1));
    // With no room, every row is streamed.
    if (only_checks_) plan.placement = Placement(facts, segments, /*room=*/0);
    return plan;
  }

  const SnapshotPtr snapshot_;
  const bool checks_sizes_;
  const bool only_checks_;
};

// A search of points that come with the call. Each run makes a temporary segment of them.
class PointsSearch final : public SearchOperation {
 public:
  using SearchOperation::SearchOperation;

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    const int64_t queries = inputs[1]->spec().shape[0];
    ASSIGN_OR_RETURN(const SearchPlan plan,
                     SearchPlan::Make(queue.facts(), segments_, spec_, queries));
    const SnapshotPtr points = corpus_.Open(
        inputs, queries > plan.page_queries ? Lifetime::kSeveralPages : Lifetime::kOnePage);
    const std::vector<SegmentPtr> segments = SegmentsOf(*points);
    if (queries == 0) {
      RETURN_IF_ERROR(
          ReadEveryPoint(queue, Placement(queue.facts(), segments, ResidentBytes(queue.facts()))));
    }
    ASSIGN_OR_RETURN(const Scope scope, corpus_.ScopeOn(queue, *points));
    ASSIGN_OR_RETURN(Outcome outcome, SearchSegments(queue, segments, scope, spec_, *inputs[1]));
    RETURN_IF_ERROR(CheckNotAllTiny(*points));
    return outcome;
  }

  std::string RowwiseKey() const override {
    return queries_ >= kQueriesWorthSplitting ? "knn of points" : "";
  }
};

}  // namespace
}  // namespace knn

absl::StatusOr<OperationPtr> MakeKnn(const knn::Corpus& corpus, const TensorSpec& queries,
                                     const KnnOptions& options, bool with_positions) {
  ASSIGN_OR_RETURN(knn::SearchSpec spec,
                   knn::CheckSearch(corpus.spec(), corpus.snapshot()->info.columns,
                                    corpus.QueriesSpecOr(queries), options));
  if (corpus.own_positions()) {
    if (options.return_sums) return Invalid("return_sums is set beside own_rows; give queries");
    RETURN_IF_ERROR(knn::CheckPositionsFit(corpus));
    return knn::MakeGraphSearch(corpus, spec, with_positions);
  }
  if (!corpus.is_index()) {
    return std::make_shared<knn::PointsSearch>(corpus, std::move(spec), queries.shape[0]);
  }
  return std::make_shared<knn::IndexSearch>(corpus, std::move(spec), queries.shape[0],
                                            with_positions);
}

OperationPtr MakeIndexLoad(SnapshotPtr snapshot, bool start_an_index) {
  return std::make_shared<knn::IndexLoad>(std::move(snapshot), start_an_index,
                                          /*only_checks=*/false);
}

OperationPtr MakeIndexCheck(SnapshotPtr snapshot, bool start_an_index) {
  return std::make_shared<knn::IndexLoad>(std::move(snapshot), start_an_index,
                                          /*only_checks=*/true);
}

}  // namespace clserve
