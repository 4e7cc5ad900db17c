// Where some points lie, by a sample. A screen is right in any frame, and tight in a good one.
#pragma once

#include "server/ops/knn/brute_force/screen/format.h"
#include "server/ops/knn/points.h"

namespace clserve::knn {

struct Frame {
  // A row, which is taken from each point and query.
  Buffer centre;
  Spread spread;
};

// Waits for the queue.
absl::StatusOr<Frame> ChooseFrame(CommandQueue& queue, const Points& points,
                                  const ScreenFormat& format);

}  // namespace clserve::knn
