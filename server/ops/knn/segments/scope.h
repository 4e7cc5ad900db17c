#pragma once

#include <vector>

#include "server/labels/row_filter.h"

namespace clserve::knn {

// Which rows a search covers, and how its results name them.
struct Scope {
  struct Rows {
    bool is_all() const { return pending == nullptr && matching.is_all() && live.is_all(); }
    // All that the filter keeps, even if it is pending. `interrupt` is as in RowsMeeting.
    absl::StatusOr<RowSet> MatchingOnHost(const Labels& labels, Budget& budget,
                                          absl::FunctionRef<absl::Status()> interrupt) const {
      return pending != nullptr ? pending->RowsOf(labels, budget, interrupt) : matching;
    }

    // Those that the filter keeps, and those that are not deleted.
    RowSet matching;
    RowSet live;
    // A filter whose condition is left to the device. Only its lists of ids have been applied to
    // `matching`. It outlives the search.
    const RowFilter* pending = nullptr;
  };

  // One entry for each segment. Empty if every row is eligible.
  std::vector<Rows> segments = {};
  // Whether a filter leaves rows out, and not deletions alone.
  bool is_filtered = false;
  // Whether later searches with the same filter will have the same `matching` sets.
  bool is_repeatable = true;
  // Whether rows are named by their positions: their numbers from 0 over all the segments, deleted
  // rows included. Otherwise they have the indices that a search returns.
  bool by_position = false;
};

}  // namespace clserve::knn
