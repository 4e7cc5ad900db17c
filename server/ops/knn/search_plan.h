#pragma once

#include "server/ops/knn/segments/placement.h"
#include "server/ops/knn/validate.h"

namespace clserve::knn {

// How one search uses a device's memory. It follows from types and shapes alone, so the scheduler
// can reserve what the run will take.
struct SearchPlan {
  // RESOURCE_EXHAUSTED if one row, or one query with its neighbours, can never fit.
  static absl::StatusOr<SearchPlan> Make(const DeviceFacts& facts,
                                         std::span<const SegmentPtr> segments,
                                         const SearchSpec& spec, int64_t queries);

  MemoryNeed Need() const;

  Placement placement;
  // The queries are searched in pages of this many.
  int64_t page_queries = 1;
  // Whether the outputs are made on the device. Otherwise they go to host memory, a page at a time.
  bool results_on_device = false;
  // The memory for queries, results and scratch. Need adds the placement's memory for the points.
  size_t device_bytes = 0;
  size_t host_bytes = 0;
};

}  // namespace clserve::knn
