#include "server/index/held_segment.h"

#include <cstring>

#include "common/rows.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

// About the most points that are read from a device at once.
constexpr size_t kWindowBytes = 4 * kMiB;

// The points of `count` rows from `first` on. It may wait for a device.
absl::StatusOr<Bytes> ReadPoints(const HeldSegment& segment, int64_t first, int64_t count,
                                 const Scheduler* scheduler) {
  const size_t row_bytes = RowBytes(segment.points->spec());
  if (segment.host_points.size() > 0) {
    return segment.host_points.Sub(first * row_bytes, count * row_bytes);
  }
  const Bytes points = Bytes::Allocate(count * row_bytes);
  RETURN_IF_ERROR(scheduler->ReadValue(*segment.points, first * row_bytes, points));
  return points;
}

std::vector<LabelPiece> LiveLabels(std::span<const HeldSegment> segments) {
  std::vector<LabelPiece> pieces;
  for (const HeldSegment& segment : segments) pieces.push_back({segment.labels, segment.live});
  return pieces;
}

// Passes the points of the live rows to `use`, as runs of consecutive rows, a few MiB at a time.
absl::Status ForLivePoints(std::span<const HeldSegment> segments, const Scheduler* scheduler,
                           absl::FunctionRef<absl::Status(std::span<const Bytes>)> use) {
  constexpr int64_t kMaxWindowRows = 1 << 16;
  for (const HeldSegment& segment : segments) {
    const size_t row_bytes = RowBytes(segment.points->spec());
    const int64_t rows = segment.live.size();
    const int64_t step = std::clamp<int64_t>(kWindowBytes / row_bytes, 1, kMaxWindowRows);
    for (int64_t first = 0; first < rows; first += step) {
      const int64_t count = std::min(step, rows - first);
      if (segment.live.CountIn(first, count) == 0) continue;
      ASSIGN_OR_RETURN(const Bytes window, ReadPoints(segment, first, count, scheduler));
      std::vector<Bytes> runs;
      segment.live.ForEach(first, count, [&](int64_t row) {
        std::byte* const start = window.data() + (row - first) * row_bytes;
        if (!runs.empty() && runs.back().data() + runs.back().size() == start) {
          runs.back() = {nullptr, runs.back().data(), runs.back().size() + row_bytes};
        } else {
          runs.emplace_back(nullptr, start, row_bytes);
        }
      });
      RETURN_IF_ERROR(use(runs));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<HeldSegment> SegmentOnHost(const Tensor& points, RowLabels labels,
                                          const IndexOptions& options) {
  // Unlike other values, a mapped one stays on the host when a device has a copy.
  ASSIGN_OR_RETURN(HeldSegment segment,
                   SegmentOfValue(Value::Mapped(points), std::move(labels), options));
  segment.host_points = points.data;
  return segment;
}

}  // namespace

bool BackingFile::CheckLost() const {
  if (source != nullptr && source->WasWrittenTo()) mapping->MarkLost();
  return mapping->lost();
}

int64_t HeldSegment::RowsBefore(int64_t number) const {
  if (!labels->numbers) return std::clamp<int64_t>(number - first_number(), 0, labels->rows);
  return CountBelow(*labels->numbers, number);
}

size_t HeldSegment::LiveBytes() const {
  size_t bytes = points->spec().bytes() + (labels->ids ? labels->ids->bytes() : 0);
  for (const auto& [name, series] : labels->attributes) bytes += series.bytes();
  if (live.is_all()) return bytes;
  return static_cast<size_t>(static_cast<double>(bytes) / live.size() * live.count());
}

absl::StatusOr<HeldSegment> SegmentOfValue(const ValuePtr& points, RowLabels labels,
                                           const IndexOptions& options) {
  ASSIGN_OR_RETURN(LiveSegment segment, MakeSegment(points, std::move(labels), options));
  return HeldSegment{std::move(segment)};
}

absl::StatusOr<HeldSegment> SegmentOfFile(MappedRows rows, const IndexOptions& options,
                                          uint64_t checksum, SegmentFilePtr source) {
  ASSIGN_OR_RETURN(HeldSegment segment,
                   SegmentOnHost(rows.points, std::move(rows.labels), options));
  segment.file =
      std::make_shared<BackingFile>(BackingFile{std::move(rows.file), checksum, std::move(source)});
  return segment;
}

absl::StatusOr<HeldSegment> SegmentOfPackedRows(PackedRows rows, const IndexInfo& index) {
  if (rows.rows < 1 || static_cast<size_t>(rows.rows) > rows.data.size() / RowBytes(index.points)) {
    return absl::DataLossError("its log has rows that are cut short");
  }
  const TensorSpec spec = {index.points.dtype, {rows.rows, index.points.shape[1]}};
  const Bytes rest = rows.data.Sub(spec.bytes(), rows.data.size() - spec.bytes());
  ASSIGN_OR_RETURN(RowLabels labels, UnpackLabels(rows.labels, rows.rows, rest));
  labels.host_bytes = rows.counted_bytes;
  ASSIGN_OR_RETURN(HeldSegment segment, SegmentOnHost({spec, rows.data.Sub(0, spec.bytes())},
                                                      std::move(labels), index.options));
  segment.packed = std::make_shared<PackedRows>(std::move(rows));
  return segment;
}

absl::StatusOr<HeldSegment> Relabelled(HeldSegment segment, RowLabels labels,
                                       const IndexOptions& options) {
  ASSIGN_OR_RETURN(const LiveSegment made, MakeSegment(segment.points, std::move(labels), options));
  segment.segment = made.segment;
  segment.labels = made.labels;
  return segment;
}

absl::Status CountAgainst(Budget& budget, IfNoRoom if_no_room, PackedRows& rows) {
  absl::StatusOr<Budget::Lease> lease = budget.Reserve(rows.data.size());
  if (!lease.ok()) return if_no_room == IfNoRoom::kFail ? lease.status() : absl::OkStatus();
  rows.counted_bytes = lease->bytes();
  rows.data = rows.data.AlsoOwning(*std::move(lease));
  return absl::OkStatus();
}

absl::StatusOr<PackedRows> PackRows(size_t point_bytes, ByteSink fill_points,
                                    std::span<const LabelPiece> labels, Budget& budget,
                                    IfNoRoom if_no_room) {
  // Room for the largest result is reserved before it is made, and then for what it does take.
  Budget::Lease room;
  if (if_no_room == IfNoRoom::kFail) {
    ASSIGN_OR_RETURN(room, budget.Reserve(point_bytes + 2 * PackedSizeBound(labels)));
  }
  PackedRows rows{.rows = CountRows(labels)};
  std::string label_bytes;
  const auto append = [&](const Bytes& chunk) {
    label_bytes.append(chunk.view().data(), chunk.size());
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(rows.labels, PackLabels(labels, LabelKinds::Of(labels), append));
  rows.data = Bytes::Allocate(point_bytes + label_bytes.size());
  RETURN_IF_ERROR(fill_points(rows.data.Sub(0, point_bytes)));
  std::ranges::copy(label_bytes, reinterpret_cast<char*>(rows.data.data()) + point_bytes);
  room.ShrinkTo(0);
  RETURN_IF_ERROR(CountAgainst(budget, if_no_room, rows));
  return rows;
}

absl::StatusOr<HeldSegment> MergeInMemory(std::span<const HeldSegment> segments,
                                          const IndexInfo& index, const Scheduler* scheduler,
                                          Budget& budget, IfNoRoom if_no_room) {
  const auto fill_points = [&](const Bytes& target) {
    std::byte* next = target.data();
    return ForLivePoints(segments, scheduler, [&](std::span<const Bytes> runs) {
      for (const Bytes& run : runs) next = std::copy_n(run.data(), run.size(), next);
      return absl::OkStatus();
    });
  };
  const std::vector<LabelPiece> labels = LiveLabels(segments);
  ASSIGN_OR_RETURN(PackedRows rows, PackRows(CountRows(labels) * RowBytes(index.points),
                                             fill_points, labels, budget, if_no_room));
  return SegmentOfPackedRows(std::move(rows), index);
}

size_t MergedSizeBound(std::span<const HeldSegment> segments) {
  const std::vector<LabelPiece> labels = LiveLabels(segments);
  return CountRows(labels) * RowBytes(segments[0].points->spec()) + PackedSizeBound(labels);
}

absl::StatusOr<MappedRows> MergeIntoFile(std::span<const HeldSegment> segments,
                                         const Scheduler* scheduler, SegmentWriter& file,
                                         const Interrupt& interrupt, int64_t next_number) {
  RETURN_IF_ERROR(ForLivePoints(segments, scheduler, [&](std::span<const Bytes> runs) {
    return file.AppendPoints(runs, interrupt);
  }));
  RETURN_IF_ERROR(file.EndPoints());
  return file.Finish(LiveLabels(segments), next_number);
}

absl::Status GatherPoints(const HeldSegment& segment, std::vector<RowToCopy> rows, void* target,
                          const Scheduler& scheduler) {
  // Reading across a gap of this size is quicker than another round trip to a device.
  constexpr size_t kWidestGapBytes = 128 * kKiB;
  const size_t row_bytes = RowBytes(segment.points->spec());
  const auto copy = [&](std::span<const RowToCopy> some, const Bytes& window, int64_t first) {
    for (const auto [from, to] : some) {
      std::memcpy(static_cast<std::byte*>(target) + to * row_bytes,
                  window.data() + (from - first) * row_bytes, row_bytes);
    }
  };
  if (segment.host_points.size() > 0) {
    copy(rows, segment.host_points, 0);
    return absl::OkStatus();
  }
  std::ranges::sort(rows, {}, &RowToCopy::from);
  for (size_t begin = 0, end = 0; begin < rows.size(); begin = end) {
    const int64_t first = rows[begin].from;
    for (end = begin + 1; end < rows.size(); ++end) {
      if ((rows[end].from - rows[end - 1].from) * row_bytes > kWidestGapBytes + row_bytes ||
          (rows[end].from - first) * row_bytes >= kWindowBytes) {
        break;
      }
    }
    ASSIGN_OR_RETURN(const Bytes window,
                     ReadPoints(segment, first, rows[end - 1].from + 1 - first, &scheduler));
    copy(std::span(rows).subspan(begin, end - begin), window, first);
  }
  return absl::OkStatus();
}

}  // namespace clserve
