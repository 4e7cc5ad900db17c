#include "server/ops/knn/knn.h"

#include <bit>
#include <utility>

#include "absl/strings/str_join.h"
#include "server/opencl/device.h"
#include "server/ops/knn/search.h"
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

std::vector<SegmentPtr> SegmentsOf(const Snapshot& snapshot) {
  std::vector<SegmentPtr> segments;
  for (const LiveSegment& part : snapshot.segments) segments.push_back(part.segment);
  return segments;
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
    RETURN_IF_ERROR(plan.placement.ForEachSource(queue, [&](const Source& source) {
      return source.is_streamed ? absl::OkStatus() : source.searcher.Build(queue, source.points);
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

// What both kinds of search share. The queries are the last input.
class Search : public Operation {
 public:
  Search(std::vector<SegmentPtr> segments, SearchSpec spec, int64_t queries)
      : segments_(std::move(segments)), spec_(std::move(spec)), queries_(queries) {}

  std::vector<TensorSpec> OutputSpecs() const override { return spec_.ResultSpecs(queries_); }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const PlannedInput> inputs,
                                        std::span<const PlannedOutput> /*outputs*/) const override {
    ASSIGN_OR_RETURN(const SearchPlan plan, SearchPlan::Make(device.facts(), segments_, spec_,
                                                             inputs.back().spec.shape[0]));
    return plan.Need();
  }

  double ExtraSeconds(const DeviceFacts& facts) const override {
    return SearchSeconds(facts, segments_, queries_, spec_.k);
  }

  std::any JoinDetails(const std::any& one, const std::any& other) const override {
    auto report = std::any_cast<KnnReport>(one);
    const auto& more = std::any_cast<const KnnReport&>(other);
    if (more.algorithm == Algorithm::kKdTree) report.algorithm = more.algorithm;
    report.rescanned_queries += more.rescanned_queries;
    return report;
  }

 protected:
  const std::vector<SegmentPtr> segments_;
  const SearchSpec spec_;
  const int64_t queries_;
};

class IndexSearch final : public Search {
 public:
  IndexSearch(SnapshotPtr snapshot, SearchSpec spec, int64_t queries)
      : Search(SegmentsOf(*snapshot), std::move(spec), queries), snapshot_(std::move(snapshot)) {}

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    return SearchSegments(queue, segments_, spec_, *inputs[0]);
  }

  // The snapshot fixes d, and no other can have its address while this holds it.
  std::string RowwiseKey() const override {
    return absl::StrCat("knn ", std::bit_cast<uintptr_t>(snapshot_.get()), " ", spec_.k, " ",
                        std::bit_cast<uint64_t>(spec_.limit), " ", NameOf(spec_.query_type), " ",
                        absl::StrJoin(spec_.query_columns, ","));
  }

 private:
  const SnapshotPtr snapshot_;
};

// A search of one segment that each run makes for itself. The one in `segments_` has no data.
class PointsSearch final : public Search {
 public:
  using Search::Search;

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    const int64_t queries = inputs[1]->spec().shape[0];
    ASSIGN_OR_RETURN(const SearchPlan plan,
                     SearchPlan::Make(queue.facts(), segments_, spec_, queries));
    SegmentSpec spec = segments_[0]->spec();
    if (queries > plan.page_queries) spec.lifetime = Lifetime::kSeveralPages;
    const std::array segments = {std::make_shared<Segment>(
        spec, inputs[0], std::make_shared<Labels>(RowLabels{spec.count}))};
    if (queries == 0) {
      // Bad points are refused even if nothing is asked of them.
      RETURN_IF_ERROR(Placement(queue.facts(), segments, ResidentBytes(queue.facts()))
                          .ForEachSource(queue, [](const Source&) { return absl::OkStatus(); }));
    }
    ASSIGN_OR_RETURN(Outcome outcome, SearchSegments(queue, segments, spec_, *inputs[1]));
    RETURN_IF_ERROR(CheckSizes(spec.space, segments));
    return outcome;
  }

  std::string RowwiseKey() const override {
    return queries_ >= kQueriesWorthSplitting ? "knn of points" : "";
  }
};

}  // namespace
}  // namespace knn

OperationPtr MakeIndexLoad(SnapshotPtr snapshot, bool start_an_index) {
  return std::make_shared<knn::IndexLoad>(std::move(snapshot), start_an_index);
}

absl::StatusOr<OperationPtr> MakeIndexSearch(const SnapshotPtr& snapshot, const TensorSpec& queries,
                                             const KnnOptions& options) {
  if (!options.point_columns.empty()) {
    return Invalid("point_columns is set beside index; an index keeps the names it was made with");
  }
  ASSIGN_OR_RETURN(const knn::SegmentSpec points, knn::SpecOf(*snapshot));
  ASSIGN_OR_RETURN(knn::SearchSpec spec,
                   knn::CheckSearch(points, snapshot->info.columns, queries, options));
  return std::make_shared<knn::IndexSearch>(snapshot, std::move(spec), queries.shape[0]);
}

absl::StatusOr<OperationPtr> MakePointsSearch(const TensorSpec& points,
                                              const IndexOptions& index_options,
                                              const TensorSpec& queries,
                                              const KnnOptions& options) {
  ASSIGN_OR_RETURN(knn::SegmentSpec segment, knn::CheckPoints(points, std::nullopt, index_options));
  segment.lifetime = knn::Lifetime::kOnePage;
  RETURN_IF_ERROR(knn::CheckColumns("point_columns", options.point_columns, segment.space.d));
  ASSIGN_OR_RETURN(knn::SearchSpec spec,
                   knn::CheckSearch(segment, options.point_columns, queries, options));
  return std::make_shared<knn::PointsSearch>(
      std::vector{std::make_shared<knn::Segment>(
          segment, nullptr, std::make_shared<Labels>(RowLabels{segment.count}))},
      std::move(spec), queries.shape[0]);
}

}  // namespace clserve
