// Brute force for points that cannot be taken all at once.
#pragma once

#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/merge.h"
#include "server/ops/knn/searcher.h"

namespace clserve::knn {

// Does a task one piece of its points after another, each within the limits that the earlier ones
// have set. The task has its results once `count` points have been added.
class PieceByPiece {
 public:
  PieceByPiece(CommandQueue& queue, const SearchTask& task, int64_t count)
      : queue_(queue), task_(task), count_(count), merger_(queue, task.k, DataType::kUint32) {}

  // `eligible` is null if all the points of the piece are. Scans are counted in `rescanned`.
  absl::Status Add(const Points& piece, Searcher& searcher, const Eligible* eligible,
                   int64_t& rescanned);

 private:
  CommandQueue& queue_;
  const SearchTask& task_;
  const int64_t count_;
  const Merger merger_;
  int64_t added_ = 0;
  Ranking best_;
};

// Searches each piece of the points by itself, and merges their neighbours.
absl::Status SearchInPieces(CommandQueue& queue, const Points& points, const SearchTask& task);

// Predicts the time of SearchInPieces for rows that are not on the device. On a GPU, the copy of
// one piece overlaps the search of the one before.
double StreamingSeconds(const DeviceFacts& facts, const Problem& problem, int64_t piece_rows);

}  // namespace clserve::knn
