// Segments as an index holds them, and how new ones are made from the live rows of others.
#pragma once

#include "server/index/storage/segment_writer.h"
#include "server/ops/knn/segments/snapshot.h"
#include "server/scheduler/scheduler.h"

namespace clserve {

// The file that a segment is mapped from.
struct BackingFile {
  // Whether the file has become unreadable or has been written to. Once this is true it stays true.
  // It does not block.
  bool CheckLost() const;

  MappedFilePtr mapping;
  // The file's SegmentFileLayout::checksum, or 0 for the temporary file of an unnamed index.
  uint64_t checksum = 0;
  // The open file, which is kept in order to notice writes to it. It is null unless the rows came
  // from a NAME.npy, the only kind of file that a user might write to.
  SegmentFilePtr source = nullptr;
};

// Rows in one block of host memory, as a log entry holds them: their points, then their labels.
struct PackedRows {
  int64_t rows = 0;
  stored::LabelLayout labels;
  Bytes data;
  // What `data` takes of the host budget.
  size_t counted_bytes = 0;
};

// A segment in one generation of an index, together with the memory or the file that holds its
// rows. Copies are cheap.
struct HeldSegment : LiveSegment {
  // Its rows' numbers lie in this range, which no other segment of the generation overlaps.
  int64_t first_number() const { return labels->first_number; }
  int64_t end_number() const { return labels->NumberAt(labels->rows - 1) + 1; }
  // How many of its rows have a number below `number`.
  int64_t RowsBefore(int64_t number) const;
  // What its live rows take, with their labels. An estimate, if some are dead.
  size_t LiveBytes() const;
  // Recent rows are small changes that compaction has not yet reached. Those of a named index are
  // on the disk only in its log.
  bool is_recent() const { return packed != nullptr; }

  // The bytes of `points`. Empty if they may be on a device only.
  Bytes host_points = {};
  // Null unless the rows are mapped.
  std::shared_ptr<const BackingFile> file = nullptr;
  // Null unless the segment is recent.
  std::shared_ptr<const PackedRows> packed = nullptr;
};

// The next three functions make a segment in which every row is live. There must be at least one
// row. They do no work on a device. `points` must be a kept value (see Value::Keep).
absl::StatusOr<HeldSegment> SegmentOfValue(const ValuePtr& points, RowLabels labels,
                                           const IndexOptions& options);
absl::StatusOr<HeldSegment> SegmentOfFile(MappedRows rows, const IndexOptions& options,
                                          uint64_t checksum, SegmentFilePtr source = nullptr);
// Makes a recent segment, with the type, width and options of `index`. DATA_LOSS unless `rows` are
// sound.
absl::StatusOr<HeldSegment> SegmentOfPackedRows(PackedRows rows, const IndexInfo& index);

// The same rows under other labels. What devices have built from them is not carried over.
absl::StatusOr<HeldSegment> Relabelled(HeldSegment segment, RowLabels labels,
                                       const IndexOptions& options);

// What to do when the host budget has no room for packed rows.
enum class IfNoRoom {
  kFail,
  // Go ahead without counting them. This is for a few MiB that are already part of an index, which
  // must stay usable.
  kExceedBudget,
};

// Counts `rows.data` against the budget for as long as it lives.
absl::Status CountAgainst(Budget& budget, IfNoRoom if_no_room, PackedRows& rows);

// Packs `point_bytes` of points, which `fill_points` writes, with the labels of the same rows.
absl::StatusOr<PackedRows> PackRows(size_t point_bytes, ByteSink fill_points,
                                    std::span<const LabelPiece> labels, Budget& budget,
                                    IfNoRoom if_no_room);

// Copies the live rows of consecutive segments of `index` into one recent segment. Here and below,
// `scheduler` reads points that are only on a device, and may be null if every segment has
// `host_points`.
absl::StatusOr<HeldSegment> MergeInMemory(std::span<const HeldSegment> segments,
                                          const IndexInfo& index, const Scheduler* scheduler,
                                          Budget& budget, IfNoRoom if_no_room);
// An upper bound on the memory that the result of MergeInMemory takes.
size_t MergedSizeBound(std::span<const HeldSegment> segments);
// Writes the live rows of consecutive segments to `file`, and finishes that. SegmentWriter::Finish
// explains `next_number`.
absl::StatusOr<MappedRows> MergeIntoFile(std::span<const HeldSegment> segments,
                                         const Scheduler* scheduler, SegmentWriter& file,
                                         const Interrupt& interrupt, int64_t next_number = 0);

// A row of a segment, and the row of a matrix that is to get its point.
struct RowToCopy {
  int64_t from = 0;
  int64_t to = 0;
};

// Copies the points of `rows`, which may be in any order and repeat, into the matrix at `target`.
// It may wait for a device.
absl::Status GatherPoints(const HeldSegment& segment, std::vector<RowToCopy> rows, void* target,
                          const Scheduler& scheduler);

}  // namespace clserve
