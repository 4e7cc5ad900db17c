// The centre and the extent that a screen encodes points by, estimated from a sample. A screen
// loses no neighbour in any frame, and a good frame lets fewer other points pass.
#pragma once

#include <optional>

#include "server/ops/knn/brute_force/screen/format.h"
#include "server/ops/knn/points.h"
#include "server/ops/knn/short_rows/axes.h"

namespace clserve::knn {

struct Frame {
  // Set if rows are shortened before they are encoded. The other fields then describe the short
  // rows.
  std::optional<RowShortener> shortener;
  // The row that is subtracted from each point and query.
  Buffer centre;
  Extent extent;
};

// `axes` are for a format of short rows, and otherwise null. Waits for the queue.
absl::StatusOr<Frame> ChooseFrame(CommandQueue& queue, const Points& points,
                                  const ScreenFormat& format, const Axes* axes = nullptr);

}  // namespace clserve::knn
