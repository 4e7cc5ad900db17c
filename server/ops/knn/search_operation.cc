#include "server/ops/knn/search_operation.h"

#include "server/base/clock.h"
#include "server/opencl/device.h"
#include "server/ops/knn/brute_force/plan.h"

namespace clserve::knn {

std::vector<SegmentPtr> SegmentsOf(const Snapshot& snapshot) {
  std::vector<SegmentPtr> segments;
  segments.reserve(snapshot.segments.size());
  for (const LiveSegment& part : snapshot.segments) segments.push_back(part.segment);
  return segments;
}

absl::StatusOr<Scope> ScopeOf(CommandQueue& queue, std::span<const LiveSegment> segments,
                              const RowFilter& filter) {
  Scope scope{.is_filtered = !filter.keeps_all(), .is_repeatable = !filter.has_ids()};
  const auto is_whole = [](const LiveSegment& part) { return part.live.is_all(); };
  if (filter.keeps_all() && std::ranges::all_of(segments, is_whole)) return scope;
  Clock::time_point tile_start = Clock::now();
  const auto end_full_tile = [&] {
    if (SecondsSince(tile_start) < kTileSeconds) return absl::OkStatus();
    absl::Status status = queue.EndTile();
    tile_start = Clock::now();
    return status;
  };
  for (const LiveSegment& part : segments) {
    ASSIGN_OR_RETURN(RowSet matching,
                     filter.RowsOf(*part.labels, queue.device().host_budget(), end_full_tile));
    scope.segments.push_back({std::move(matching), part.live});
  }
  return scope;
}

absl::StatusOr<MemoryNeed> SearchOperation::PlanMemory(
    const Device& device, std::span<const PlannedInput> inputs,
    std::span<const PlannedOutput> /*outputs*/) const {
  ASSIGN_OR_RETURN(const SearchPlan plan,
                   SearchPlan::Make(device.facts(), segments_, spec_, inputs.back().spec.shape[0]));
  return plan.Need();
}

std::any SearchOperation::JoinDetails(const std::any& one, const std::any& other) const {
  auto report = std::any_cast<KnnReport>(one);
  const auto& more = std::any_cast<const KnnReport&>(other);
  if (more.algorithm == Algorithm::kKdTree) report.algorithm = more.algorithm;
  report.rescanned_queries += more.rescanned_queries;
  return report;
}

}  // namespace clserve::knn
