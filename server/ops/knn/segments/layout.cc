#include "server/ops/knn/segments/layout.h"

#include "server/ops/knn/brute_force/brute_force.h"
#include "server/ops/knn/brute_force/screen/format.h"
#include "server/ops/knn/choice.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/tree/tree.h"

namespace clserve::knn {
namespace {

constexpr int64_t kMaxPartitionRows = int64_t{1} << 30;
// Screens are padded by at most this many rows, and trees by half as many.
constexpr int64_t kPaddingRows = 192;
// The room for indexes is meant to hold about this many partitions. A search holds one at a time,
// so larger ones would keep more memory from other jobs. Smaller ones would cost a search more
// launches and waits.
constexpr size_t kPartitionsThatFit = 6;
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
  const size_t given_bytes = space.given_row_bytes(spec.given);
  const size_t transformed_bytes = space.rule().keeps_rows() ? 0 : space.row_bytes();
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
  // Gathered rows have an id and a place in a list too.
  streamed_bytes = 2 * given_bytes + transformed_bytes + sizeof(int64_t) + sizeof(uint32_t) +
                   screens.first + screens.second + tree_bytes;
  const auto sortable = static_cast<int64_t>(ScratchBytes(facts) / (4 * space.neighbour_bytes()));
  piece_rows = std::min({RowsIn(RoomForStreaming(facts), streamed_bytes), buffer_rows, sortable});
  piece_rows = std::max<int64_t>(piece_rows, 1);
  if (piece_rows > kScreenBlock) piece_rows -= piece_rows % kScreenBlock;
  is_one_piece = spec.count <= piece_rows;
  if (2 * piece_rows <= std::min({buffer_rows, sortable, spec.count})) {
    doubling_bytes = MemoryToStream(piece_rows);
  }

  const bool is_large_index = spec.lifetime == Lifetime::kIndex && !is_one_piece;
  const bool can_fetch =
      screens.first > 0 && piece_rows >= 2 * kScreenBlock &&
      kLeastFetchedRows * (given_bytes + transformed_bytes) <= ScratchBytes(facts) / 4;
  plans_second_screen = !is_large_index;
  const size_t screen_bytes = screens.first + (plans_second_screen ? screens.second : 0);
  // A single piece is transformed all at once, beside the rows as they were given.
  const size_t original_bytes = is_one_piece && transformed_bytes > 0 ? given_bytes : 0;
  const size_t full_bytes = id_bytes + row_bytes + original_bytes + screen_bytes + tree_bytes;
  const size_t room = ResidentBytes(facts);
  const bool fits_in_full = spec.count <= RowsIn(room, full_bytes);
  rows_are_optional = is_large_index && can_fetch && (tree_bytes == 0 || !fits_in_full);
  // A tree needs the rows while it is built. Afterwards it serves in place of them and the screen.
  planned_bytes = kept_bytes = full_bytes;
  if (rows_are_optional) {
    if (tree_bytes == 0) planned_bytes -= row_bytes;
    const size_t tree = tree_bytes > 0 ? TreeKeptBytes(facts, space, spec.options) : 0;
    kept_bytes = id_bytes + std::max(screen_bytes, tree);
  }
  fixed_bytes = kPaddingRows / 2 * tree_bytes;

  if (buffer_rows == 0) return;
  int64_t most = buffer_rows;
  // One tree is much faster than several, and points that one search uses are all held anyway.
  const bool stays_whole = !is_large_index || (tree_bytes > 0 && fits_in_full);
  if (!stays_whole) {
    // Where the screens leave room for under half of the full rows, those save less than smaller
    // partitions cost.
    const bool has_few_full_rows = spec.count > RowsIn(room, kept_bytes + row_bytes / 2);
    const size_t held_bytes = has_few_full_rows ? planned_bytes : full_bytes;
    most = std::min(most, std::max(RowsIn(room / kPartitionsThatFit, held_bytes), 2 * piece_rows));
  }
  partition_rows =
      CeilDiv(std::max<int64_t>(spec.count, 1), std::max<int64_t>(CeilDiv(spec.count, most), 1));
}

SegmentLayout SegmentLayout::OfRun(int64_t rows) const {
  SegmentLayout run = *this;
  if (partition_rows > 0) run.partition_rows = CeilDiv(rows, CeilDiv(rows, partition_rows));
  return run;
}

size_t SegmentLayout::PlannedBytes(int64_t rows) const {
  // Full rows have no padding.
  const size_t padded_bytes = planned_bytes - (rows_are_optional ? 0 : row_bytes);
  return rows * planned_bytes + std::min(rows, kPaddingRows) * padded_bytes + fixed_bytes;
}

size_t SegmentLayout::MemoryToStream(int64_t rows) const {
  const int64_t piece = std::min(piece_rows, rows);
  return (piece + std::min(piece, kPaddingRows)) * streamed_bytes;
}

int64_t SegmentLayout::EqualPieceRows(int64_t rows) const {
  return CeilDiv(rows, CeilDiv(rows, piece_rows));
}

size_t SegmentLayout::KeptBytes(int64_t rows) const {
  return rows_are_optional ? (rows + kPaddingRows) * kept_bytes : PlannedBytes(rows);
}

}  // namespace clserve::knn
