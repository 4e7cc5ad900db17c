// Sifting, which lists candidates as a screen does for the metrics that have none; see
// kernels/knn/brute_force/sift.cl.
#pragma once

#include "server/ops/knn/brute_force/screen/screen.h"

namespace clserve::knn {

// Adds to the pass's lists, of `capacity` each, the eligible positions in [begin, end) that may be
// within each query's bound.
absl::Status Sift(CommandQueue& queue, const Rows& points, const SearchTask& task, const Pass& pass,
                  int64_t begin, int64_t end, int64_t capacity);

}  // namespace clserve::knn
