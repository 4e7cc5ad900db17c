// Where some points lie, by a sample. A screen is right in any frame, and tight in a good one.
#pragma once

#include <optional>

#include "server/ops/knn/brute_force/screen/axes.h"
#include "server/ops/knn/brute_force/screen/format.h"
#include "server/ops/knn/points.h"

namespace clserve::knn {

struct Frame {
  // If rows are shortened first. The rest then describes the short rows.
  std::optional<RowShortener> shortener;
  // A row, which is taken from each point and query.
  Buffer centre;
  Extent extent;
};

// `axes` are for a format of short rows, and otherwise null. Waits for the queue.
absl::StatusOr<Frame> ChooseFrame(CommandQueue& queue, const Points& points,
                                  const ScreenFormat& format, const Axes* axes = nullptr);

}  // namespace clserve::knn
