// Gathers and scatters rows of any multiple of four bytes.
#pragma once

#include <random>
#include <vector>

#include "server/opencl/lane.h"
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

inline absl::Status MoveRows(Lane& lane, Move move, const Buffer& full, const Buffer& packed,
                             size_t row_bytes, const RowList& list) {
  const uint64_t row_words = row_bytes / sizeof(uint32_t);
  const uint64_t words = row_words * list.count;
  return lane.Launch(Program("knn/move_rows.cl"), "MoveRows", ElementGrid(lane.facts(), words),
                     full, packed, list.which, static_cast<uint32_t>(list.first), row_words, words,
                     move);
}

// A new buffer with the listed rows of `full`.
inline absl::StatusOr<Buffer> PackRows(Lane& lane, const Buffer& full, size_t row_bytes,
                                       const RowList& list) {
  ASSIGN_OR_RETURN(Buffer packed, lane.Allocate(list.count * row_bytes));
  RETURN_IF_ERROR(MoveRows(lane, Move::kPack, full, packed, row_bytes, list));
  return packed;
}

// Waits for `count` rows, drawn with replacement and the same at every call.
template <typename Real>
absl::StatusOr<std::vector<Real>> FetchRandomRows(Lane& lane, const Rows& rows, int64_t count) {
  std::minstd_rand random;
  std::vector<uint32_t> drawn(count);
  for (uint32_t& row : drawn) row = random() % rows.count;
  ASSIGN_OR_RETURN(const Buffer which, lane.Upload(std::move(drawn)));
  const RowList list{which, 0, count};
  ASSIGN_OR_RETURN(const Buffer packed, PackRows(lane, rows.values, rows.space.row_bytes(), list));
  return lane.Fetch<Real>(packed, count * rows.space.d);
}

}  // namespace clserve::knn
