// Queues the kernels of a plan, pass by pass.
#pragma once

#include "server/ops/knn/selector.h"

namespace clserve::knn {

// Measures every point.
absl::Status RunScan(Lane& lane, const Rows& points, const SearchTask& task);

// Measures what passes `filter`. The leftover queries have results, but perhaps not the nearest.
absl::StatusOr<Leftovers> RunFiltered(Lane& lane, const Rows& points, const Filter& filter,
                                      const SearchTask& task, const Plan& plan);

}  // namespace clserve::knn
