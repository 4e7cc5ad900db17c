// Where some points lie, by a sample. A filter is right in any frame, and tight in a good one.
#pragma once

#include "server/opencl/command_queue.h"
#include "server/ops/knn/filter_format.h"

namespace clserve::knn {

struct Frame {
  // A row, which is taken from each point and query.
  Buffer centre;
  Spread spread;
};

// Waits for the queue.
absl::StatusOr<Frame> ChooseFrame(CommandQueue& queue, const Rows& points,
                                  const FilterFormat& format);

}  // namespace clserve::knn
