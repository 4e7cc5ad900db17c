#include "server/ops/knn/stored_rows.h"

#include "server/opencl/device.h"
#include "server/ops/primitives/gather.h"

namespace clserve::knn {
namespace {

// One copy of this size takes about a tile's time.
constexpr size_t kBytesPerCopy = 256 * kMiB;

// The rows on the device as they were given.
absl::StatusOr<Buffer> CopyWhole(CommandQueue& queue, const StoredRows& rows) {
  if (rows.is_whole()) {
    if (Buffer there = rows.matrix->FindOn(queue.device())) return there;
  }
  const size_t start = rows.first * rows.given_row_bytes();
  const size_t bytes = rows.count * rows.given_row_bytes();
  ASSIGN_OR_RETURN(Buffer copy, queue.Allocate(bytes));
  for (size_t done = 0; done < bytes; done += kBytesPerCopy) {
    if (done > 0) RETURN_IF_ERROR(queue.EndTile());
    const size_t length = std::min(kBytesPerCopy, bytes - done);
    RETURN_IF_ERROR(FetchRange(queue, *rows.matrix, start + done, length, copy, done));
  }
  return copy;
}

absl::Status CopyPiece(CommandQueue& queue, const StoredRows& piece, const Buffer& target) {
  const size_t row_bytes = piece.given_row_bytes();
  return FetchRange(queue, *piece.matrix, piece.first * row_bytes, piece.count * row_bytes, target,
                    0);
}

// Copies a piece while the one before it is searched. On NVIDIA's driver, a small write of that
// search ends only after all that this copy has queued. So the copy goes in short steps, with at
// most two queued at a time. A mapped file is staged, which makes short steps anyway.
absl::Status CopyBesideSearch(Device& device, const StoredRows& piece, const Buffer& target) {
  constexpr size_t kStepBytes = 16 * kMiB;
  ASSIGN_OR_RETURN(const Device::QueueLoan queue, device.BorrowQueue());
  const size_t start = piece.first * piece.given_row_bytes();
  const size_t bytes = piece.count * piece.given_row_bytes();
  const size_t step = piece.matrix->IsMapped() || !device.CopiesOverBus() ? bytes : kStepBytes;
  for (size_t done = 0; done < bytes; done += step) {
    const size_t length = std::min(step, bytes - done);
    RETURN_IF_ERROR(FetchRange(*queue, *piece.matrix, start + done, length, target, done));
    RETURN_IF_ERROR(queue->EndTile());
  }
  return queue->Finish();
}

}  // namespace

absl::StatusOr<Rows> StoredRows::Load(CommandQueue& queue, int64_t piece_rows) const {
  if (space.rule().keeps_rows() || count <= piece_rows) {
    ASSIGN_OR_RETURN(const Buffer source, CopyWhole(queue, *this));
    return Check(queue, source);
  }
  ASSIGN_OR_RETURN(Buffer transformed, queue.Allocate(count * space.row_bytes()));
  for (PieceReader reader(queue, *this, piece_rows); !reader.done();) {
    const size_t offset = reader.next_row() * space.row_bytes();
    ASSIGN_OR_RETURN(const Rows piece, reader.Next());
    RETURN_IF_ERROR(queue.Copy(piece.values, 0, transformed, offset, piece.bytes()));
  }
  return Rows(space, count, std::move(transformed));
}

absl::StatusOr<Rows> StoredRows::Check(CommandQueue& queue, const Buffer& source) const {
  Preparer preparer = Preparer::ForPoints(space, given(), *sizes);
  ASSIGN_OR_RETURN(Rows prepared, preparer.Prepare(queue, source, first, count));
  RETURN_IF_ERROR(preparer.Check(queue));
  return prepared;
}

absl::StatusOr<Rows> StoredRows::Fetch(CommandQueue& queue, std::span<const uint32_t> rows) const {
  ASSIGN_OR_RETURN(Buffer fetched, FetchRows(queue, *matrix, first, rows));
  if (space.rule().keeps_rows()) return Rows(space, std::ssize(rows), std::move(fetched), given());
  return Preparer::ForPoints(space, given(), *sizes).Prepare(queue, fetched, 0, std::ssize(rows));
}

size_t StoredRows::FetchBytesPerRow() const {
  const size_t transformed = space.rule().keeps_rows() ? 0 : space.row_bytes();
  return given_row_bytes() + transformed + 2 * sizeof(uint32_t);
}

PieceReader::PieceReader(CommandQueue& queue, const StoredRows& rows, int64_t piece_rows)
    : queue_(queue), rows_(rows), piece_rows_(std::min(piece_rows, rows.count)) {}

StoredRows PieceReader::NextPiece() const {
  StoredRows piece = rows_;
  piece.first += next_;
  piece.count = std::min(piece_rows_, rows_.count - next_);
  return piece;
}

absl::StatusOr<Rows> PieceReader::Next() {
  const StoredRows piece = NextPiece();
  if (next_ == 0) {
    for (Buffer& buffer : std::span(buffers_).first(piece.count < rows_.count ? 2 : 1)) {
      ASSIGN_OR_RETURN(buffer, queue_.Allocate(piece_rows_ * rows_.given_row_bytes()));
    }
    RETURN_IF_ERROR(CopyPiece(queue_, piece, buffers_[0]));
  } else {
    RETURN_IF_ERROR(queue_.EndTile());
    RETURN_IF_ERROR(copied_.get());
  }
  next_ += piece.count;
  std::swap(buffers_[0], buffers_[1]);
  ASSIGN_OR_RETURN(Rows checked, piece.Check(queue_, buffers_[1]));
  if (done()) return checked;

  // Checking has waited for the queue, so nothing uses the other buffer any more.
  copied_ = std::async(std::launch::async, CopyBesideSearch, std::ref(queue_.device()), NextPiece(),
                       buffers_[0]);
  return checked;
}

}  // namespace clserve::knn
