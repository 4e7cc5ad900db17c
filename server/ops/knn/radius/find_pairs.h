// Finds the pairs of queries and points that are within a limit, by a tree, a screen or a scan.
#pragma once

#include "server/ops/knn/radius/solo_walk.h"

namespace clserve::knn {

// Gives `sink` every pair of a query of `task` and a point of `source` that is within its limit,
// and says how it found them. `demand` has all the queries that will come. A tree does not log its
// pairs, but may use `notes` as WalkSolo does.
absl::StatusOr<Algorithm> FindPairs(CommandQueue& queue, const Source& source,
                                    const SearchTask& task, const Demand& demand, Sink sink,
                                    WalkNotes* notes);

}  // namespace clserve::knn
