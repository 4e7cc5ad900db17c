// Equal points tie for every query and the lower row wins, so a point with k copies in earlier rows
// is never among the k nearest. A screen that let them all pass would overflow its lists.
#pragma once

#include "server/opencl/command_queue.h"
#include "server/ops/knn/points.h"

namespace clserve::knn {

struct Copies {
  size_t bytes() const { return earlier.size(); }

  // A uint32 for each row: how many earlier rows equal it, or 0 if the row is not a common one.
  // Null if no row is.
  Buffer earlier;
  // The largest number in `earlier`.
  int64_t most = 0;
};

// Counts the copies of the rows that a sample shows to be common. Waits for the queue.
absl::StatusOr<Copies> FindCopies(CommandQueue& queue, const Points& points);

}  // namespace clserve::knn
