#include "server/ops/knn/stored_rows.h"

#include "server/base/clock.h"
#include "server/opencl/device.h"
#include "server/ops/primitives/gather.h"

namespace clserve::knn {
namespace {

// One copy of this size takes about a tile's time.
constexpr size_t kBytesPerCopy = 256 * kMiB;
// On NVIDIA's driver, a small write ends only after the large ones that other queues have queued.
// So a copy beside a search goes in steps of this size, with at most two queued at a time.
constexpr size_t kBytesPerCopyBesideSearch = 16 * kMiB;

// Copies the rows as they were given, with a tile for each `step_bytes`.
absl::Status CopyRows(CommandQueue& queue, const StoredRows& rows, const Buffer& target,
                      size_t step_bytes = kBytesPerCopy) {
  const size_t start = rows.first * rows.given_row_bytes();
  const size_t bytes = rows.count * rows.given_row_bytes();
  for (size_t done = 0; done < bytes; done += step_bytes) {
    const size_t length = std::min(step_bytes, bytes - done);
    RETURN_IF_ERROR(FetchRange(queue, *rows.matrix, start + done, length, target, done));
    if (done + length < bytes) RETURN_IF_ERROR(queue.EndTile());
  }
  return absl::OkStatus();
}

// The rows on the device as they were given.
absl::StatusOr<Buffer> CopyWhole(CommandQueue& queue, const StoredRows& rows) {
  if (rows.is_whole()) {
    if (Buffer there = rows.matrix->FindOn(queue.device())) return there;
  }
  ASSIGN_OR_RETURN(Buffer copy, queue.Allocate(rows.count * rows.given_row_bytes()));
  RETURN_IF_ERROR(CopyRows(queue, rows, copy));
  return copy;
}

// Copies a piece through another queue, while the one before it is searched.
absl::Status CopyBesideSearch(Device& device, const StoredRows& piece, const Buffer& target) {
  ASSIGN_OR_RETURN(const Device::QueueLoan queue, device.BorrowQueue());
  // A mapped file is staged, which makes short steps anyway.
  const bool needs_short_steps = device.CopiesOverBus() && !piece.matrix->IsMapped();
  RETURN_IF_ERROR(CopyRows(*queue, piece, target,
                           needs_short_steps ? kBytesPerCopyBesideSearch : kBytesPerCopy));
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
    RETURN_IF_ERROR(CopyRows(queue_, piece, buffers_[0]));
  } else {
    RETURN_IF_ERROR(queue_.EndTile());
  }
  next_ += piece.count;
  // If the bus is slower than the searches, the next copy starts at once. Otherwise it starts after
  // the check, which it would hold up.
  const bool copies_at_once =
      !done() && !(copied_.valid() && copied_.wait_for(Duration(0)) == std::future_status::ready);
  // The next copy reuses the last piece's buffer, so that piece's commands must have ended.
  if (copies_at_once) RETURN_IF_ERROR(queue_.Finish());
  if (copied_.valid()) RETURN_IF_ERROR(copied_.get());
  std::swap(buffers_[0], buffers_[1]);
  const auto start_copy = [this] {
    copied_ = std::async(std::launch::async, CopyBesideSearch, std::ref(queue_.device()),
                         NextPiece(), buffers_[0]);
  };
  if (copies_at_once) start_copy();
  ASSIGN_OR_RETURN(Rows checked, piece.Check(queue_, buffers_[1]));
  if (!copies_at_once && !done()) start_copy();
  return checked;
}

}  // namespace clserve::knn
