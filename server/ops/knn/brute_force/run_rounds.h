// Queues the kernels of a plan, pass by pass.
#pragma once

#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/brute_force/screen/screen.h"

namespace clserve::knn {

// What a screened search leaves: a Tally, and the uint32 numbers of the queries that are
// unfinished. These have results, but perhaps not the nearest.
struct UnfinishedQueries {
  Buffer tally;
  Buffer which;
};

// `screen` has the plan's format. It is null for a scan, which leaves nothing and needs the
// points on the device. If they are not there, each round waits for its lists and fetches their
// rows.
absl::StatusOr<UnfinishedQueries> RunRounds(CommandQueue& queue, const Points& points,
                                            const Screen* screen, const SearchTask& task,
                                            const Plan& plan);

// Measures every point.
absl::Status RunScan(CommandQueue& queue, const Rows& points, const SearchTask& task);

}  // namespace clserve::knn
