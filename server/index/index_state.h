#pragma once

#include "server/index/held_segment.h"

namespace clserve {

// The rows with numbers from `first` to just before `end`.
struct NumberRange {
  int64_t first = 0;
  int64_t end = 0;
};

// Appends the numbers of some of a segment's rows, which must follow all that are in `ranges`.
void AppendNumbers(const RowLabels& labels, const RowSet& rows, std::vector<NumberRange>& ranges);
// The same for rows that are listed in order.
void AppendNumbers(const RowLabels& labels, std::span<const int64_t> rows,
                   std::vector<NumberRange>& ranges);

// What one change did. It names rows by their numbers, which no compaction alters, so it means the
// same on every server however that has arranged its segments.
struct Delta {
  uint64_t generation = 0;
  // New rows, numbered from the index's next number on.
  std::optional<HeldSegment> added;
  // The numbers of the rows that it removed, in rising order. They may include some of the new
  // rows, if one call gave an id twice.
  std::vector<NumberRange> removed;
};

// One generation of an index, from which the next is made. Copies share the rows.
struct IndexState {
  // The first generation of an index that is created all at once, from one segment or from none.
  // The number of rows and the kinds of labels in `info` are set to the segment's.
  static IndexState Whole(IndexInfo info, std::optional<HeldSegment> segment);

  // Makes this the generation that follows the change.
  void Apply(const Delta& delta);
  // Add and Remove are the two halves of Apply. Remove skips numbers that no live row has.
  void Add(HeldSegment segment);
  void Remove(std::span<const NumberRange> numbers);

  // The next three methods only rearrange rows, and leave the generation as it is.
  //
  // Merges recent segments at the end of the list, in memory, until at most two are left there.
  absl::Status MergeNewest(Budget& budget);
  // The same, but only once recent segments have piled up. Each change looks at every segment, so
  // call this between the changes of a series, and MergeNewest after the last.
  absl::Status MergeNewestIfMany(Budget& budget);
  // Puts `merged` in the place of the rows in its range of numbers. It must have all of those that
  // are live, as it does if it was merged from this or an earlier generation.
  absl::Status Replace(HeldSegment merged, Budget& budget);
  int64_t LiveRowsIn(NumberRange numbers) const;

  // An error, from then on, if one of the files was lost or written to. Whatever was computed or
  // built from these rows may then be wrong, so ask this before using a result. It does not block.
  absl::Status CheckFiles() const;
  // Whether CheckFiles is already known to fail. This makes no system call.
  bool HasLostFile() const;

  IndexInfo info;
  // The generation at which the index was created. It tells an index from a later one of the same
  // name.
  uint64_t origin = 0;
  // The number that the next new row gets.
  int64_t next_number = 0;
  // In the order of their numbers. Each has a live row.
  std::vector<HeldSegment> segments;
};

// A generation as calls use it.
struct LoadedSnapshot : Snapshot {
  explicit LoadedSnapshot(IndexState from)
      : Snapshot{from.info, {from.segments.begin(), from.segments.end()}}, state(std::move(from)) {}

  absl::Status CheckFiles() const { return state.CheckFiles(); }

  const IndexState state;
};

using LoadedSnapshotPtr = std::shared_ptr<const LoadedSnapshot>;

}  // namespace clserve
