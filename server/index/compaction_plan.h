// Which segments to merge. docs/internals/index-format.md explains the rules.
#pragma once

#include "server/index/held_segment.h"

namespace clserve {

// Consecutive segments of a list.
struct SegmentRun {
  std::span<const HeldSegment> Of(std::span<const HeldSegment> all) const {
    return all.subspan(first, count);
  }

  int64_t first = 0;
  int64_t count = 0;
};

// The runs to merge, in order, so that at most two recent segments are left at the end of the list.
// More are left only while compaction is far behind, since a write must not wait for a large merge.
std::vector<SegmentRun> PlanRecentMerges(std::span<const HeldSegment> segments);

// Whether the recent segments have so many rows that compaction should settle them now, which means
// merging them into an ordinary segment.
bool HasManyRecentRows(std::span<const HeldSegment> segments);

struct CompactionGoal {
  // How many segments to leave, not counting recent ones at the end of the list.
  int max_segments = 4;
  // Whether to settle the recent segments at the end of the list too.
  bool settle_newest = false;
  // The share of dead rows above which a segment is written again.
  double max_dead_share = 0.2;
};

// The first run that must become one segment to reach the goal, if any.
std::optional<SegmentRun> PlanCompaction(std::span<const HeldSegment> segments,
                                         const CompactionGoal& goal);

}  // namespace clserve
