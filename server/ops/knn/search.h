// The main loop of a k-NN search, over pages of queries and sources of points.
#pragma once

#include "server/ops/knn/search_plan.h"
#include "server/ops/knn/segments/sources.h"
#include "server/ops/operation.h"

namespace clserve::knn {

// Predicts the device time for `queries`, to within a factor of a few. It includes loading what the
// device lacks.
double SearchSeconds(const DeviceFacts& facts, std::span<const SegmentPtr> segments,
                     int64_t queries, int64_t k, const RowShare& share = {});

// Searches a page of queries at a time, merging one source after another into its best k. The
// outputs are those of SearchSpec::ResultSpecs, and the details are a KnnReport.
absl::StatusOr<Outcome> SearchSegments(CommandQueue& queue, std::span<const SegmentPtr> segments,
                                       const Scope& scope, const SearchSpec& spec, Value& queries);

}  // namespace clserve::knn
