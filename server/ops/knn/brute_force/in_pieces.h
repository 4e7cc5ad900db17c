// Brute force for points that cannot be taken all at once.
#pragma once

#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/points.h"
#include "server/ops/knn/task.h"

namespace clserve::knn {

// Searches each piece of the points by itself, and merges their neighbours.
absl::Status SearchInPieces(CommandQueue& queue, const Points& points, const SearchTask& task);

// Predicts the time of SearchInPieces for rows that are not on the device. On a GPU, the copy of
// one piece overlaps the search of the one before.
double StreamingSeconds(const DeviceFacts& facts, const Problem& problem, int64_t piece_rows);

}  // namespace clserve::knn
