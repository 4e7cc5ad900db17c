// Reads a segment's rows from where they are kept, which may be host memory or a mapped file.
#pragma once

#include <array>
#include <future>
#include <span>

#include "server/ops/knn/prepare.h"
#include "server/values/value.h"

namespace clserve::knn {

// Consecutive rows of a segment, as they were given. The segment must outlive this.
struct StoredRows {
  DataType given() const { return matrix->spec().dtype; }
  size_t given_row_bytes() const { return space.given_row_bytes(given()); }
  bool is_whole() const { return count == matrix->spec().shape[0]; }

  // Copies all the rows to the device, and checks them. Rows that must be transformed go there
  // `piece_rows` at a time, so that the device never holds them all twice. Waits for the queue.
  absl::StatusOr<Rows> Load(CommandQueue& queue, int64_t piece_rows) const;

  // Checks and prepares the rows, which `source` holds in their given type. Waits for the queue.
  absl::StatusOr<Rows> Check(CommandQueue& queue, const Buffer& source) const;

  // Copies the listed rows, counted from `first`, to the device. They must have been checked
  // before.
  absl::StatusOr<Rows> Fetch(CommandQueue& queue, std::span<const uint32_t> rows) const;

  // The most device memory that Fetch takes for each row.
  size_t FetchBytesPerRow() const;

  Space space;
  Value* matrix = nullptr;
  ValueSizes* sizes = nullptr;
  int64_t first = 0;
  int64_t count = 0;
};

// Brings rows to the device a piece at a time, and checks them. Two buffers take turns: while one
// piece is used, another thread copies the next through a command queue of its own.
class PieceReader {
 public:
  PieceReader(CommandQueue& queue, const StoredRows& rows, int64_t piece_rows);

  bool done() const { return next_ == rows_.count; }
  // The first row of the next piece, counted from `rows.first`.
  int64_t next_row() const { return next_; }

  // The next piece, which is valid until the call after this. Waits for the queue.
  absl::StatusOr<Rows> Next();

 private:
  StoredRows NextPiece() const;

  CommandQueue& queue_;
  const StoredRows rows_;
  const int64_t piece_rows_;
  int64_t next_ = 0;
  // The first buffer receives the next piece, while the second holds the current one.
  std::array<Buffer, 2> buffers_;
  // The background copy of the next piece. Destroying the future waits for it to end.
  std::future<absl::Status> copied_;
};

}  // namespace clserve::knn
