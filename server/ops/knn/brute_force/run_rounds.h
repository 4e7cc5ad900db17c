// Queues the kernels of a plan, pass by pass.
#pragma once

#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/brute_force/screen/screen.h"

namespace clserve::knn {

// What a screened search leaves on the device: a Tally, and the uint32 numbers of its unfinished
// queries. These have results, but perhaps not the nearest.
struct UnfinishedQueries {
  Buffer tally;
  Buffer which;
};

// Queues `plan`. `screen` has the plan's format, or is null if it has none, and the points must
// then be on the device. With a screen they need not be there: each round then waits for its lists
// and fetches their rows. A scan leaves no query unfinished.
absl::StatusOr<UnfinishedQueries> RunRounds(CommandQueue& queue, const Points& points,
                                            const Screen* screen, const SearchTask& task,
                                            const Plan& plan);

// Measures two lists of candidates for each query, one after the other. `fill` writes each list and
// its Progress into the pass. Its second call sees the bound that the first list has set, and may
// lower it. A query is unfinished if its k-th sum ends above that bound.
using FillLists = absl::FunctionRef<absl::Status(const Pass& pass, bool is_first)>;
absl::StatusOr<UnfinishedQueries> MeasureTwoLists(CommandQueue& queue, const Points& points,
                                                  const SearchTask& task, int64_t capacity,
                                                  FillLists fill);

// Measures every point.
absl::Status RunScan(CommandQueue& queue, const Rows& points, const SearchTask& task);

}  // namespace clserve::knn
