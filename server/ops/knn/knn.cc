#include "server/ops/knn/knn.h"

#include <utility>

#include "server/opencl/device.h"
#include "server/ops/knn/index_search.h"
#include "server/ops/knn/segments/segment.h"
#include "server/ops/knn/shares.h"

namespace clserve {
namespace knn {
namespace {

// Each device that helps with a search of points must load them all, which fewer do not repay.
constexpr int64_t kQueriesWorthSplitting = 4096;

// Refuses points that are all too small to tell apart. Every row must have been checked.
absl::Status CheckSizes(const Space& space, std::span<const SegmentPtr> segments) {
  bool any_nonzero = false;
  for (const SegmentPtr& segment : segments) {
    if (segment->sizes().any_sizeable) return absl::OkStatus();
    any_nonzero |= segment->sizes().any_nonzero;
  }
  return any_nonzero && !space.rule().unit_length ? TooSmallToTellApart(space) : absl::OkStatus();
}

absl::StatusOr<SegmentSpec> SpecOf(const Snapshot& snapshot) {
  return CheckPoints(snapshot.info.points, std::nullopt, snapshot.info.options);
}

class IndexLoad final : public Operation {
 public:
  IndexLoad(SnapshotPtr snapshot, bool checks_sizes)
      : snapshot_(std::move(snapshot)), checks_sizes_(checks_sizes) {}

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
    RETURN_IF_ERROR(ForEachSource(queue, plan.placement, {}, {}, [&](const Source& source) {
      return source.is_temporary ? absl::OkStatus() : source.searcher.Build(queue, source.points);
    }));
    ASSIGN_OR_RETURN(const SegmentSpec spec, SpecOf(*snapshot_));
    if (checks_sizes_) RETURN_IF_ERROR(CheckSizes(spec.space, SegmentsOf(*snapshot_)));
    return Outcome{};
  }

  double ExtraSeconds(const DeviceFacts& facts) const override {
    return SearchSeconds(facts, SegmentsOf(*snapshot_), 0, 1);
  }

 private:
  // Building takes no more memory than a search for one neighbour that has to build.
  absl::StatusOr<SearchPlan> PlanOn(const DeviceFacts& facts) const {
    ASSIGN_OR_RETURN(const SegmentSpec spec, SpecOf(*snapshot_));
    return SearchPlan::Make(facts, SegmentsOf(*snapshot_),
                            {spec.space, spec.options, spec.space.type}, 1);
  }

  const SnapshotPtr snapshot_;
  const bool checks_sizes_;
};

// A search of one segment that each run makes for itself. The one in `segments_` has no data.
class PointsSearch final : public SearchOperation {
 public:
  PointsSearch(const SegmentSpec& points, SearchSpec spec, int64_t queries, RowFilter filter)
      : SearchOperation({SegmentOf(points, nullptr).segment}, std::move(spec), queries),
        filter_(std::move(filter)) {}

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    const int64_t queries = inputs[1]->spec().shape[0];
    ASSIGN_OR_RETURN(const SearchPlan plan,
                     SearchPlan::Make(queue.facts(), segments_, spec_, queries));
    SegmentSpec spec = segments_[0]->spec();
    if (queries > plan.page_queries) spec.lifetime = Lifetime::kSeveralPages;
    const LiveSegment points = SegmentOf(spec, inputs[0]);
    const std::array segments = {points.segment};
    if (queries == 0) {
      // Bad points are refused even if nothing is asked of them.
      const Placement placement(queue.facts(), segments, ResidentBytes(queue.facts()));
      RETURN_IF_ERROR(
          ForEachSource(queue, placement, {}, {}, [](const Source&) { return absl::OkStatus(); }));
    }
    ASSIGN_OR_RETURN(const Scope scope, ScopeOf(queue, {&points, 1}, filter_));
    ASSIGN_OR_RETURN(Outcome outcome, SearchSegments(queue, segments, scope, spec_, *inputs[1]));
    RETURN_IF_ERROR(CheckSizes(spec.space, segments));
    return outcome;
  }

  std::string RowwiseKey() const override {
    return queries_ >= kQueriesWorthSplitting ? "knn of points" : "";
  }

 private:
  static LiveSegment SegmentOf(const SegmentSpec& spec, const ValuePtr& points) {
    const auto labels = std::make_shared<const Labels>(RowLabels{spec.count});
    return {std::make_shared<Segment>(spec, points, labels), points, labels,
            RowSet::All(spec.count)};
  }

  const RowFilter filter_;
};

}  // namespace
}  // namespace knn

OperationPtr MakeIndexLoad(SnapshotPtr snapshot, bool start_an_index) {
  return std::make_shared<knn::IndexLoad>(std::move(snapshot), start_an_index);
}

absl::StatusOr<OperationPtr> MakeIndexSearch(const SnapshotPtr& snapshot, const TensorSpec& queries,
                                             const KnnOptions& options, FilterTerms filter,
                                             bool with_positions) {
  if (!options.point_columns.empty()) {
    return Invalid("point_columns is set beside index; an index keeps the names it was made with");
  }
  ASSIGN_OR_RETURN(const knn::SegmentSpec points, knn::SpecOf(*snapshot));
  ASSIGN_OR_RETURN(knn::SearchSpec spec,
                   knn::CheckSearch(points, snapshot->info.columns, queries, options));
  ASSIGN_OR_RETURN(RowFilter checked, RowFilter::Make(std::move(filter), snapshot->info));
  return std::make_shared<knn::IndexSearch>(snapshot, std::move(spec), queries.shape[0],
                                            std::move(checked), with_positions);
}

absl::StatusOr<OperationPtr> MakePointsSearch(const TensorSpec& points,
                                              const IndexOptions& index_options,
                                              const TensorSpec& queries, const KnnOptions& options,
                                              FilterTerms filter) {
  if (!filter.where.empty()) {
    return Invalid("filter.where is set beside points, which have no attributes; make an index");
  }
  ASSIGN_OR_RETURN(knn::SegmentSpec segment, knn::CheckPoints(points, std::nullopt, index_options));
  segment.lifetime = knn::Lifetime::kOnePage;
  RETURN_IF_ERROR(knn::CheckColumns("point_columns", options.point_columns, segment.space.d));
  ASSIGN_OR_RETURN(knn::SearchSpec spec,
                   knn::CheckSearch(segment, options.point_columns, queries, options));
  ASSIGN_OR_RETURN(RowFilter checked, RowFilter::Make(std::move(filter), {.points = points}));
  return std::make_shared<knn::PointsSearch>(segment, std::move(spec), queries.shape[0],
                                             std::move(checked));
}

}  // namespace clserve
