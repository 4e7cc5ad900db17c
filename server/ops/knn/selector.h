#pragma once

#include <array>

#include "server/ops/knn/filter.h"
#include "server/ops/knn/rounds.h"
#include "server/ops/knn/searcher.h"

namespace clserve::knn {

// What filtered rounds leave: a Tally, and the uint32 numbers of the queries that are unfinished.
struct Leftovers {
  Buffer tally;
  Buffer which;
};

// Measures candidates by the exact rule and keeps the best in the results of a task.
class Selector {
 public:
  // `points` and `task` must outlive it. A scan needs neither a tolerance nor `leftovers`.
  static absl::StatusOr<Selector> Create(Lane& lane, const Rows& points, const SearchTask& task,
                                         const Plan& plan, const Tolerance& tolerance = {},
                                         Leftovers leftovers = {});

  // Ends `round` for the queries of `pass`, and sets their thresholds for the next.
  absl::Status Select(Lane& lane, const Round& round, const Pass& pass) const;

 private:
  struct Runs {
    Buffer sums;
    Buffer rows;
  };

  Selector(const Rows& points, const SearchTask& task) : points_(&points), task_(&task) {}
  // From `runs_[0]` into the results.
  absl::Status Merge(Lane& lane, const Round& round, const Pass& pass) const;

  const Rows* points_;
  const SearchTask* task_;
  Tolerance tolerance_;
  Leftovers leftovers_;
  std::array<Runs, 2> runs_;
};

}  // namespace clserve::knn
