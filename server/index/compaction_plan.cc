#include "server/index/compaction_plan.h"

#include <algorithm>

namespace clserve {
namespace {

constexpr int kMaxRecentSegments = 2;
// A write waits for merges of recent segments, so those stay small.
constexpr size_t kMaxRecentMergeBytes = 16 * kMiB;
constexpr size_t kManyRecentBytes = 4 * kMiB;
constexpr int64_t kManyRecentRows = 16'384;
// Neighbours that take less than this together are not worth a search of each.
constexpr size_t kSmallSegmentBytes = 4 * kMiB;

struct SizedRun : SegmentRun {
  double bytes = 0;
};

// Where the recent segments at the end of the list begin.
int64_t FirstOfNewest(std::span<const HeldSegment> segments) {
  int64_t first = std::ssize(segments);
  while (first > 0 && segments[first - 1].is_recent()) --first;
  return first;
}

// A run of one segment. Its size is at least 1, so that sizes can be divided by each other.
SizedRun RunOf(std::span<const HeldSegment> segments, int64_t position) {
  return {{position, 1}, static_cast<double>(segments[position].LiveBytes()) + 1};
}

void JoinWithNext(std::vector<SizedRun>& runs, size_t i) {
  runs[i].count += runs[i + 1].count;
  runs[i].bytes += runs[i + 1].bytes;
  runs.erase(runs.begin() + i + 1);
}

// Joins neighbours until `limit` runs are left, each time those of which the older is smallest in
// proportion to the newer. Sizes then fall by an even factor from the oldest run to the newest,
// which keeps down how often each row is written again.
void JoinDownTo(size_t limit, std::vector<SizedRun>& runs) {
  while (runs.size() > limit) {
    const auto ratio = [&](size_t i) { return runs[i].bytes / runs[i + 1].bytes; };
    size_t best = 0;
    for (size_t i = 1; i + 1 < runs.size(); ++i) {
      if (ratio(i) <= ratio(best)) best = i;
    }
    JoinWithNext(runs, best);
  }
}

}  // namespace

std::vector<SegmentRun> PlanRecentMerges(std::span<const HeldSegment> segments) {
  std::vector<SizedRun> runs;
  for (int64_t i = FirstOfNewest(segments); i < std::ssize(segments); ++i) {
    runs.push_back(RunOf(segments, i));
    // One that has grown too large waits for compaction, and later ones merge among themselves.
    if (2 * runs.back().bytes > kMaxRecentMergeBytes) runs.clear();
  }
  JoinDownTo(kMaxRecentSegments, runs);
  std::vector<SegmentRun> merges;
  for (const SegmentRun& run : runs) {
    if (run.count > 1 && MergedSizeBound(run.Of(segments)) <= 4 * kMaxRecentMergeBytes) {
      merges.push_back(run);
    }
  }
  return merges;
}

bool HasManyRecentRows(std::span<const HeldSegment> segments) {
  size_t bytes = 0;
  int64_t rows = 0;
  for (const HeldSegment& segment : segments) {
    if (!segment.is_recent()) continue;
    bytes += segment.packed->data.size();
    rows += segment.packed->rows;
  }
  return bytes >= kManyRecentBytes || rows >= kManyRecentRows;
}

std::optional<SegmentRun> PlanCompaction(std::span<const HeldSegment> segments,
                                         const CompactionGoal& goal) {
  std::vector<SizedRun> runs;
  const int64_t end = goal.settle_newest ? std::ssize(segments) : FirstOfNewest(segments);
  for (int64_t i = 0; i < end; ++i) {
    runs.push_back(RunOf(segments, i));
    if (i == 0) continue;
    const size_t previous = runs.size() - 2;
    if ((segments[i - 1].is_recent() && segments[i].is_recent()) ||
        runs[previous].bytes + runs.back().bytes < kSmallSegmentBytes) {
      JoinWithNext(runs, previous);
    }
  }
  JoinDownTo(goal.max_segments, runs);
  for (const SegmentRun& run : runs) {
    const RowSet& live = segments[run.first].live;
    if (run.count > 1 || segments[run.first].is_recent() ||
        live.size() - live.count() > goal.max_dead_share * live.size()) {
      return run;
    }
  }
  return std::nullopt;
}

}  // namespace clserve
