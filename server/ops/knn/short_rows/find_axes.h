// Looks for the principal axes of some points, for a screen or a tree of short rows.
#pragma once

#include <optional>

#include "server/ops/knn/points.h"
#include "server/ops/knn/short_rows/principal_axes.h"

namespace clserve::knn {

// Whether `n` points are enough, and their rows of a suitable length, to look for their axes.
bool MayLookForAxes(const DeviceFacts& facts, const Space& space, int64_t n);

// The time that looking may take, whatever the number of points.
double LookingSeconds(const DeviceFacts& facts, const Space& space);

// Finds the axes of a sample. Empty if a glance at a few rows shows that they spread in most of
// their dimensions, as normal data does, or in more than `most_directions`. Waits for the queue.
absl::StatusOr<std::optional<PrincipalAxes>> LookForAxes(
    CommandQueue& queue, const Points& points, double most_directions = kMaxShortenedCoordinates);

}  // namespace clserve::knn
