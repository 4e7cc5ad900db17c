// Merges the neighbours that were found among different sets of points. They are ordered by their
// sums, since two sums may share a rounded distance, and then by the order in which the points
// come.
#pragma once

#include "kernels/knn/merge.h"
#include "server/ops/knn/task.h"

namespace clserve::knn {

// The best k neighbours of each query among the points so far, as [queries, k] arrays.
struct Ranking {
  // Sums, or after the last points the distances that a Report makes of them.
  Buffer values = {};
  Buffer indices = {};
  // For each query, the largest sum that a later point may have to be among its best. Null after
  // the last points.
  Buffer limits = {};
  // Where the arrays start in their buffers, in elements.
  size_t values_offset = 0;
  size_t indices_offset = 0;
  // They are the best of at least this many points.
  int64_t points = 0;
};

// How the row numbers in a task's results become the indices that the caller sees.
struct RowNumbering {
  // Row r has the index `ids[r]`, an int64, or `first_row + r` if `ids` is null.
  int64_t first_row = 0;
  Buffer ids = {};
  // For a gathered copy: each row's uint32 number in the points that it was gathered from, which is
  // then the r above. Otherwise null.
  Buffer origins = {};
};

// The last Ranking of a search that has one set of points, with int64 indices, and how to fill it.
struct FinalResults {
  // For a kernel that fills it with the results of `task`.
  MergeArguments ArgumentsFor(const SearchTask& task) const;
  // Fills it from the results of some queries of `task`, whose numbers are the first `count` uint32
  // of `which`.
  absl::Status ReportListed(CommandQueue& queue, const SearchTask& task, const Buffer& which,
                            int64_t count) const;

  Ranking ranking;
  RowNumbering numbering;
  Report report = kReportSum;
};

class Merger {
 public:
  // `index_type` is int64, or uint32 for the rows of a SearchTask.
  Merger(CommandQueue& queue, int64_t k, DataType index_type)
      : queue_(queue), k_(k), index_type_(index_type) {}

  // Allocates the arrays of `ranking` that are still null, and its limits unless it `is_last`.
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
