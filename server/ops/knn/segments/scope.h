#pragma once

#include <vector>

#include "common/status_macros.h"
#include "server/labels/row_filter.h"

namespace clserve::knn {

// The rows of a segment that a filter keeps, live or not. The host has applied the filter, except
// perhaps for its condition, which a device tests faster.
struct MatchingRows {
  bool is_all() const { return pending == nullptr && kept_so_far.is_all(); }
  // Finds them all on the host. `interrupt` is as in RowsMeeting.
  absl::StatusOr<RowSet> OnHost(const Labels& labels, Budget& budget,
                                absl::FunctionRef<absl::Status()> interrupt) const {
    return pending != nullptr ? pending->RowsOf(labels, budget, interrupt) : kept_so_far;
  }
  // The places in `rows` of those that match.
  absl::StatusOr<RowSet> Among(const Labels& labels, std::span<const int64_t> rows,
                               Budget& budget) const {
    const RowSet kept = RowSet::Where(
        std::ssize(rows), 0, [&](int64_t place) { return kept_so_far.Contains(rows[place]); });
    if (pending == nullptr) return kept;
    ASSIGN_OR_RETURN(const RowSet meeting, pending->AmongListed(labels, rows, budget));
    return kept.And(meeting);
  }

  // The rows that the host has not ruled out.
  RowSet kept_so_far;
  // Unless this is null, a row must also meet this filter's condition. It outlives the search.
  const RowFilter* pending = nullptr;
};

// Which rows a search covers, and how its results name them.
struct Scope {
  struct Rows {
    bool is_all() const { return matching.is_all() && live.is_all(); }

    MatchingRows matching;
    // Those that are not deleted.
    RowSet live;
  };

  // Those of the segment with this place among the segments. Null if all its rows are eligible.
  const Rows* RowsOf(size_t segment) const {
    return segments.empty() || segments[segment].is_all() ? nullptr : &segments[segment];
  }

  // One entry for each segment. Empty if every row is eligible.
  std::vector<Rows> segments = {};
  // Whether a filter leaves rows out, and not deletions alone.
  bool is_filtered = false;
  // Whether later searches with the same filter will have the same `kept_so_far` sets.
  bool is_repeatable = true;
  // Whether rows are named by their positions: their numbers from 0 over all the segments, deleted
  // rows included. Otherwise they have the indices that a search returns.
  bool by_position = false;
};

}  // namespace clserve::knn
