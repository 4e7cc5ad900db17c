#pragma once

#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "server/labels/labels.h"

namespace clserve {

// Consecutive rows of a segment.
struct RowRun {
  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the 0 that a comparison uses.
  auto operator<=>(const RowRun&) const = default;
  int64_t end() const { return first + count; }

  int64_t first = 0;
  int64_t count = 0;
};

// The rows of a snapshot that one part of a spread search covers. By default, all.
//
// Servers divide an index by its rows' numbers, which mean the same on each of them however it has
// arranged its segments. A server's devices then divide each run of rows that is left.
struct RowShare {
  bool is_all() const { return range_width == 0 && from == 0 && to == 1; }
  // The rows of `segment` that are in this share, in order. No run is empty or lies in more than
  // one range, so a run stays the same when other ranges come and go.
  absl::InlinedVector<RowRun, 1> RunsOf(const RowLabels& segment) const;
  // Equal only for equal shares.
  std::string Key() const;

  // Range i has the rows whose numbers are from i * range_width up to (i + 1) * range_width. The
  // share has only `ranges`, which are in ascending order. A width of 0 stands for all rows.
  int64_t range_width = 0;
  std::vector<int64_t> ranges = {};
  // Of each run, only the rows between these two fractions of its length.
  double from = 0;
  double to = 1;
};

// How many of a segment's rows have a number below `number`.
int64_t RowsBelow(const RowLabels& segment, int64_t number);

}  // namespace clserve
