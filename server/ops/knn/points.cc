#include "server/ops/knn/points.h"

#include "kernels/knn/shuffle.h"
#include "server/ops/primitives/gather.h"

namespace clserve::knn {

absl::StatusOr<Rows> Points::Sample(CommandQueue& queue, int64_t count) const {
  const auto all = static_cast<uint32_t>(count_);
  if (stored_) {
    std::vector<uint32_t> rows(count);
    for (uint32_t i = 0; i < count; ++i) rows[i] = ShuffledRow(i % all, all);
    ASSIGN_OR_RETURN(const Buffer given, FetchRows(queue, *stored_->matrix, stored_->first, rows));
    // The rows may not have been checked yet. Preparing them as queries replaces bad values by
    // zeros.
    return Preparer::ForQueries(space_, stored_->given()).Prepare(queue, given, 0, count);
  }
  ASSIGN_OR_RETURN(Buffer sample, queue.Allocate(count * space_.row_bytes()));
  // A float64 is copied as the bits of two float32, which spares a first search one program.
  const bool are_doubles = on_device_->type == DataType::kFloat64;
  const Space copied = are_doubles ? Space{.type = DataType::kFloat32, .d = 2 * space_.d} : space_;
  const uint64_t elements = count * copied.d;
  RETURN_IF_ERROR(
      queue.Launch(copied.MakeProgramOfAnyMetric("knn/sample.cl")
                       .DefineType("POINT", are_doubles ? copied.type : on_device_->type),
                   "SampleRows", ElementGrid(queue.facts(), elements), on_device_->values, all,
                   static_cast<uint32_t>(copied.d), sample, elements));
  return Rows(space_, count, std::move(sample));
}

absl::Status Points::ForEachPiece(CommandQueue& queue, Visit visit) const {
  if (stored_) {
    // Each piece costs a few waits for the device, so fewer and larger pieces are faster.
    const bool doubles = doubling_bytes_ > 0 && queue.TryHold(this, doubling_bytes_);
    for (PieceReader reader(queue, *stored_, doubles ? 2 * piece_rows_ : piece_rows_);
         !reader.done();) {
      const int64_t first = reader.next_row();
      ASSIGN_OR_RETURN(const Rows piece, reader.Next());
      RETURN_IF_ERROR(visit(first, piece));
    }
    return absl::OkStatus();
  }
  for (int64_t first = 0; first < count_; first += piece_rows_) {
    if (first > 0) RETURN_IF_ERROR(queue.EndTile());
    Rows piece = *on_device_;
    piece.count = std::min(piece_rows_, count_ - first);
    ASSIGN_OR_RETURN(piece.values, queue.Allocate(piece.bytes()));
    RETURN_IF_ERROR(
        queue.Copy(on_device_->values, first * piece.row_bytes(), piece.values, 0, piece.bytes()));
    RETURN_IF_ERROR(visit(first, piece));
  }
  return absl::OkStatus();
}

absl::StatusOr<Rows> InSearchType(CommandQueue& queue, const Rows& rows) {
  if (rows.type == rows.space.type) return rows;
  return Preparer::ForQueries(rows.space, rows.type).Prepare(queue, rows.values, 0, rows.count);
}

}  // namespace clserve::knn
