#include "server/ops/knn/segments/layout.h"

#include "server/ops/knn/brute_force/brute_force.h"
#include "server/ops/knn/brute_force/screen/format.h"
#include "server/ops/knn/choice.h"
#include "server/ops/knn/shares.h"

namespace clserve::knn {
namespace {

constexpr int64_t kMaxPartitionRows = int64_t{1} << 30;
// Screens are padded by at most this many rows, and trees by half as many.
constexpr int64_t kPaddingRows = 192;
// A segment that does not fit is cut so that about this many partitions do. More would fill the
// device more exactly, and each costs a search some launches and a wait.
constexpr size_t kPartitionsThatFit = 8;
// Rows stay off the device only if lists of this many can be fetched.
constexpr size_t kLeastFetchedRows = 256;

// How many rows fit `bytes`, with their padding.
int64_t RowsIn(size_t bytes, size_t per_row) {
  const auto rows = static_cast<int64_t>(bytes / per_row);
  return rows - std::min(rows / 2, kPaddingRows);
}

}  // namespace

SegmentLayout::SegmentLayout(const DeviceFacts& facts, const SegmentSpec& spec) {
  const Space& space = spec.space;
  const DataType held = HeldType(space, spec.given);
  const size_t given_bytes = space.d * SizeOf(spec.given);
  const size_t scaled_bytes = space.rule().unit_length ? space.row_bytes() : 0;
  const size_t id_bytes = spec.has_ids ? sizeof(int64_t) : 0;
  const ScreenBytes screens = ScreenBytesPerPoint(facts, space);
  const size_t tree_bytes =
      PlansTree(space, spec.options) ? TreePeakBytes(facts, space, spec.options, held) : 0;
  row_bytes = space.d * SizeOf(held);

  const int64_t buffer_rows =
      std::min(kMaxPartitionRows,
               RowsIn(facts.max_buffer_bytes, std::max({given_bytes, row_bytes, screens.first,
                                                        screens.second, tree_bytes, id_bytes})));
  // Two pieces are on the device as they were given, and one with all that is built from it. A scan
  // for a large k sorts the whole piece, in two sets of runs that may each be twice as long.
  const size_t streamed_bytes =
      2 * given_bytes + scaled_bytes + id_bytes + screens.first + screens.second + tree_bytes;
  const auto sortable = static_cast<int64_t>(ScratchBytes(facts) / (4 * space.neighbour_bytes()));
  piece_rows = std::min({RowsIn(StreamBytes(facts), streamed_bytes), buffer_rows, sortable});
  piece_rows = std::max<int64_t>(piece_rows, 1);
  if (piece_rows > kScreenBlock) piece_rows -= piece_rows % kScreenBlock;
  is_one_piece = spec.count <= piece_rows;
  const int64_t piece = std::min(piece_rows, spec.count);
  stream_bytes = (piece + std::min(piece, kPaddingRows)) * streamed_bytes;

  const bool is_large_index = spec.lifetime == Lifetime::kIndex && !is_one_piece;
  const bool can_fetch =
      screens.first > 0 && piece_rows >= 2 * kScreenBlock &&
      kLeastFetchedRows * (given_bytes + scaled_bytes) <= ScratchBytes(facts) / 4;
  rows_are_optional = is_large_index && tree_bytes == 0 && can_fetch;
  plans_second_screen = !is_large_index;
  structure_bytes =
      id_bytes + screens.first + (plans_second_screen ? screens.second : 0) + tree_bytes;
  // A single piece is scaled to unit length all at once, beside the rows as they were given.
  if (is_one_piece && scaled_bytes > 0) structure_bytes += given_bytes;
  fixed_bytes = kPaddingRows / 2 * tree_bytes;

  if (buffer_rows == 0) return;
  int64_t most = buffer_rows;
  const size_t planned = structure_bytes + (rows_are_optional ? 0 : row_bytes);
  if (spec.count > RowsIn(ResidentBytes(facts), structure_bytes + row_bytes)) {
    const int64_t share = RowsIn(ResidentBytes(facts) / kPartitionsThatFit, planned);
    most = std::min(most, std::max(share, 2 * piece_rows));
  }
  partition_rows =
      CeilDiv(std::max<int64_t>(spec.count, 1), std::max<int64_t>(CeilDiv(spec.count, most), 1));
}

size_t SegmentLayout::PlannedBytes(int64_t rows) const {
  return (rows + std::min(rows, kPaddingRows)) * structure_bytes +
         (rows_are_optional ? 0 : rows * row_bytes) + fixed_bytes;
}

}  // namespace clserve::knn
