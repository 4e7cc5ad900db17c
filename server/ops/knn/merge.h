// The one merge of neighbours from different points: by their sums, of which two may share a
// rounded distance, and then in the order in which the points come.
#pragma once

#include "server/ops/knn/task.h"

namespace clserve::knn {

// The best k neighbours of each query among the points so far, as [queries, k] arrays.
struct Ranking {
  // Sums, or after the last points the distances that a Report makes of them.
  Buffer values = {};
  Buffer indices = {};
  // Each query's limit for the points to come. Null after the last.
  Buffer limits = {};
  // Where the arrays start in their buffers, in elements.
  size_t values_offset = 0;
  size_t indices_offset = 0;
};

// What the rows of a task's results stand for.
struct RowNumbering {
  // The index of row 0, unless there are `ids`: an int64 for each row.
  int64_t first_row = 0;
  Buffer ids = {};
  // Unless null, the uint32 that each row is first replaced by.
  Buffer origins = {};
};

class Merger {
 public:
  // `index_type` is int64, or uint32 for the rows of a SearchTask.
  Merger(CommandQueue& queue, int64_t k, DataType index_type)
      : queue_(queue), k_(k), index_type_(index_type) {}

  // Gives `ranking` the arrays that it lacks, and its limits unless it `is_last`.
  absl::Status Allocate(const Rows& queries, bool is_last, Ranking& ranking) const;

  // Fills `merged` with the best of `earlier` and of the results of `task`. Earlier points win
  // ties. `earlier` has null buffers before the first points, and `task.k` is 0 if there are no
  // points.
  absl::Status Merge(const Ranking& earlier, const SearchTask& task, const RowNumbering& numbering,
                     const Ranking& merged, Report report = kReportSum) const;

 private:
  CommandQueue& queue_;
  const int64_t k_;
  const DataType index_type_;
};

}  // namespace clserve::knn
