// Finds the pairs of queries and points that are within a limit, by a tree, a screen or a scan.
#pragma once

#include "server/ops/knn/radius/sink.h"

namespace clserve::knn {

// Gives `sink` every pair of a query of `task` and a point of `source` that is within its limit,
// and says how it found them. `demand` has all the queries that will come. A tree does not log its
// pairs: walking it again costs no more.
absl::StatusOr<Algorithm> FindPairs(CommandQueue& queue, const Source& source,
                                    const SearchTask& task, const Demand& demand, Sink sink);

}  // namespace clserve::knn
