#include "server/ops/knn/segments/placement.h"

#include "server/ops/knn/segments/segment.h"

namespace clserve::knn {
namespace {

// Gives room to one partition after another of the first `limit` rows, until one does not fit.
// Returns the rows of those that did.
int64_t TakeRoom(size_t& room, const SegmentLayout& layout, int64_t limit,
                 absl::FunctionRef<size_t(int64_t rows)> bytes_of) {
  int64_t taken = 0;
  while (taken < limit && layout.partition_rows > 0) {
    const int64_t rows = std::min(layout.partition_rows, limit - taken);
    if (bytes_of(rows) > room) break;
    room -= bytes_of(rows);
    taken += rows;
  }
  return taken;
}

}  // namespace

Placement::Placement(const DeviceFacts& facts, std::span<const SegmentPtr> segments, size_t room,
                     const RowShare& share)
    : spare_bytes_(room) {
  int64_t position = 0;
  for (size_t number = 0; number < segments.size(); ++number) {
    const SegmentPtr& segment = segments[number];
    const SegmentSpec& spec = segment->spec();
    if (spec.count == 0) continue;
    const SegmentLayout layout(facts, spec);
    for (const RowRun& run : share.RunsOf(segment->labels())) {
      Placed& placed = placed_.emplace_back(
          Placed{segment.get(), run, layout.OfRun(run.count), number, position});
      placed.is_of_share = !share.is_all();
      const size_t before = spare_bytes_;
      placed.resident_rows = TakeRoom(spare_bytes_, placed.layout, run.count,
                                      [&](int64_t rows) { return layout.KeptBytes(rows); });
      // Points that one search uses gain nothing from staying, unless they all do.
      if (spec.lifetime != Lifetime::kIndex && placed.resident_rows < run.count) {
        placed.resident_rows = 0;
        spare_bytes_ = before;
      }
    }
    position += spec.count;
  }
  if (!placed_.empty()) placed_.back().is_last = true;
  for (Placed& placed : placed_) {
    const size_t optional = placed.layout.rows_are_optional ? placed.layout.row_bytes : 0;
    placed.full_rows = TakeRoom(spare_bytes_, placed.layout, placed.resident_rows,
                                [&](int64_t rows) { return rows * optional; });
  }
}

absl::Status Placement::CheckRowsFit(const DeviceFacts& facts) const {
  for (const Placed& placed : placed_) {
    if (placed.layout.partition_rows > 0) continue;
    return absl::ResourceExhaustedError(
        absl::StrCat("points: a row of ", FormatBytes(placed.layout.row_bytes), " does not fit ",
                     facts.id, "; raise --device-memory"));
  }
  return absl::OkStatus();
}

void Placement::AddTo(MemoryNeed& need) const {
  size_t partition_bytes = 0;
  size_t stream_bytes = 0;
  for (const Placed& placed : placed_) {
    const SegmentLayout& layout = placed.layout;
    if (!layout.is_one_piece || placed.resident_rows == 0) {
      stream_bytes = std::max(stream_bytes, layout.MemoryToStream(placed.rows.count));
    }
    if (placed.resident_rows == 0) continue;
    const size_t bytes = layout.PlannedBytes(layout.partition_rows);
    if (placed.segment->spec().lifetime != Lifetime::kIndex) {
      need.device_bytes += bytes * CeilDiv(placed.resident_rows, layout.partition_rows);
    } else if (is_one_source() && placed.rows.count == placed.segment->spec().count) {
      // Only then are all searches of the index sure to hold the same partition.
      need.Share(placed.segment, bytes);
    } else {
      partition_bytes = std::max(partition_bytes, bytes);
    }
  }
  need.device_bytes += partition_bytes + stream_bytes;
}

int64_t Placement::streamed_rows() const {
  int64_t rows = 0;
  for (const Placed& placed : placed_) rows += placed.rows.count - placed.resident_rows;
  return rows;
}

bool Placement::is_one_source() const {
  if (placed_.size() != 1) return placed_.empty();
  const Placed& only = placed_[0];
  const int64_t count = only.rows.count;
  return only.resident_rows > 0 ? only.layout.partition_rows == count : only.layout.is_one_piece;
}

int64_t Placement::largest_source() const {
  int64_t rows = 0;
  for (const Placed& placed : placed_) {
    const int64_t piece = std::min(
        placed.layout.piece_rows * (placed.layout.doubling_bytes > 0 ? 2 : 1), placed.rows.count);
    rows = std::max({rows, piece, placed.resident_rows > 0 ? placed.layout.partition_rows : 0});
  }
  return rows;
}

bool Placement::has_optional_rows() const {
  return std::ranges::any_of(placed_, [](const Placed& placed) {
    return placed.layout.rows_are_optional && placed.resident_rows > 0;
  });
}

}  // namespace clserve::knn
