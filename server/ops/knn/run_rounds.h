// Queues the kernels of a plan, pass by pass.
#pragma once

#include "server/ops/knn/filter.h"
#include "server/ops/knn/rounds.h"
#include "server/ops/knn/searcher.h"

namespace clserve::knn {

// What a filtered search leaves: a Tally, and the uint32 numbers of the queries that are
// unfinished. These have results, but perhaps not the nearest.
struct Leftovers {
  Buffer tally;
  Buffer which;
};

// `filter` has the plan's format. It is null for a scan, which leaves nothing.
absl::StatusOr<Leftovers> RunRounds(CommandQueue& queue, const Rows& points, const Filter* filter,
                                    const SearchTask& task, const Plan& plan);

// Measures every point.
absl::Status RunScan(CommandQueue& queue, const Rows& points, const SearchTask& task);

}  // namespace clserve::knn
