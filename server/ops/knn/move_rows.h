// Gathers and scatters rows of any multiple of four bytes.
#pragma once

#include <vector>

#include "server/opencl/command_queue.h"
#include "server/ops/knn/launch.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

// `count` uint32 row numbers, from entry `first` of `which`.
struct RowList {
  Buffer which;
  int64_t first = 0;
  int64_t count = 0;
};

enum class Move : uint32_t { kPack, kUnpack };

inline absl::Status MoveRows(CommandQueue& queue, Move move, const Buffer& full,
                             const Buffer& packed, size_t row_bytes, const RowList& list) {
  const uint64_t row_words = row_bytes / sizeof(uint32_t);
  const uint64_t words = row_words * list.count;
  return queue.Launch(Program("knn/move_rows.cl"), "MoveRows", ElementGrid(queue.facts(), words),
                      full, packed, list.which, static_cast<uint32_t>(list.first), row_words, words,
                      move);
}

// A new buffer with the listed rows of `full`.
inline absl::StatusOr<Buffer> PackRows(CommandQueue& queue, const Buffer& full, size_t row_bytes,
                                       const RowList& list) {
  ASSIGN_OR_RETURN(Buffer packed, queue.Allocate(list.count * row_bytes));
  RETURN_IF_ERROR(MoveRows(queue, Move::kPack, full, packed, row_bytes, list));
  return packed;
}

// A copy of `count` rows from all over, the same at every call. None comes twice before all have.
inline absl::StatusOr<Rows> SampleRows(CommandQueue& queue, const Rows& rows, int64_t count) {
  ASSIGN_OR_RETURN(Buffer sample, queue.Allocate(count * rows.space.row_bytes()));
  const uint64_t row_words = rows.space.row_bytes() / sizeof(uint32_t);
  const uint64_t words = row_words * count;
  RETURN_IF_ERROR(queue.Launch(Program("knn/move_rows.cl"), "SampleRows",
                               ElementGrid(queue.facts(), words), rows.values, sample,
                               static_cast<uint32_t>(rows.count), row_words, words));
  return Rows{rows.space, count, std::move(sample)};
}

// Waits for such a sample.
template <typename Real>
absl::StatusOr<std::vector<Real>> FetchRandomRows(CommandQueue& queue, const Rows& rows,
                                                  int64_t count) {
  ASSIGN_OR_RETURN(const Rows sample, SampleRows(queue, rows, count));
  return queue.Fetch<Real>(sample.values, count * rows.space.d);
}

}  // namespace clserve::knn
