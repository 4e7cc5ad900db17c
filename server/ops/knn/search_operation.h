// What the operations of knn.h share.
#pragma once

#include "server/ops/knn/knn.h"
#include "server/ops/knn/search.h"

namespace clserve::knn {

std::vector<SegmentPtr> SegmentsOf(const Snapshot& snapshot);

// The live rows of `segments` that `filter` keeps. It ends a tile whenever that has taken long.
absl::StatusOr<Scope> ScopeOf(CommandQueue& queue, std::span<const LiveSegment> segments,
                              const RowFilter& filter);

// A search whose queries are its last input.
class SearchOperation : public Operation {
 public:
  SearchOperation(std::vector<SegmentPtr> segments, SearchSpec spec, int64_t queries)
      : segments_(std::move(segments)), spec_(std::move(spec)), queries_(queries) {}

  std::vector<TensorSpec> OutputSpecs() const override { return spec_.ResultSpecs(queries_); }
  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const PlannedInput> inputs,
                                        std::span<const PlannedOutput> outputs) const override;
  double ExtraSeconds(const DeviceFacts& facts) const override {
    return SearchSeconds(facts, segments_, queries_, spec_.k);
  }
  std::any JoinDetails(const std::any& one, const std::any& other) const override;

 protected:
  const std::vector<SegmentPtr> segments_;
  const SearchSpec spec_;
  const int64_t queries_;
};

}  // namespace clserve::knn
