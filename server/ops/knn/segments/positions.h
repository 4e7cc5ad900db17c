// Works with positions: the places of rows among all those of a snapshot, deleted ones included.
#pragma once

#include <span>

#include "common/tensor.h"
#include "server/ops/knn/segments/snapshot.h"

namespace clserve::knn {

// The number of rows that the segments hold, live or deleted.
int64_t PositionCount(const Snapshot& snapshot);

// Whether every row's position is also the index that a search returns for it.
bool PositionsAreIndices(const Snapshot& snapshot);

// Copies the rows at `positions`, which are in ascending order, to the device in their given type.
absl::StatusOr<Buffer> FetchRowsAt(CommandQueue& queue, const Snapshot& snapshot,
                                   std::span<const int64_t> positions);

// These change a tensor of int64 in place, and keep the -1 of a missing neighbour. A row's index is
// what a search returns for it. Its number is its place in the order of writing, which is the same
// on every server.
void PositionsToIndices(const Snapshot& snapshot, const Tensor& rows);
void PositionsToNumbers(const Snapshot& snapshot, const Tensor& rows);
// Returns false if a number is not that of a live row.
[[nodiscard]] bool NumbersToPositions(const Snapshot& snapshot, const Tensor& rows);

// PositionsToIndices for a value. Unless positions are indices already, it waits for the queue and
// the result is in host memory.
absl::StatusOr<ValuePtr> IndicesOf(CommandQueue& queue, const Snapshot& snapshot,
                                   ValuePtr positions);

}  // namespace clserve::knn
