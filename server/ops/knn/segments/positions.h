// Works with positions: the places of rows among all those of a snapshot, deleted ones included.
#pragma once

#include <span>

#include "common/parallel.h"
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

// Sets each int64 of `to` to `map` of the same element of `from`, which may be the same tensor. The
// -1 of a missing neighbour is kept. `map` is called on several threads.
void MapNeighbours(const Tensor& from, const Tensor& to, const auto& map) {
  const std::span<const int64_t> given = from.As<int64_t>();
  const std::span<int64_t> mapped = to.As<int64_t>();
  // Looking a neighbour up takes about as long as copying this much.
  constexpr size_t kBytesOfWork = 96;
  ForEachRun(given.size(), given.size() * kBytesOfWork, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) mapped[i] = given[i] < 0 ? -1 : map(given[i]);
  });
}

// Fills `indices`, which may be `positions` itself, with what a search returns for those rows.
void PositionsToIndices(const Snapshot& snapshot, const Tensor& positions, const Tensor& indices);

// The same for a value. Unless positions are indices already, it waits for the queue and the result
// is in host memory.
absl::StatusOr<ValuePtr> IndicesOf(CommandQueue& queue, const Snapshot& snapshot,
                                   ValuePtr positions);

}  // namespace clserve::knn
