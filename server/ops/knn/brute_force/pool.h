// Brute force for rows that are not on the device, though their screens are. Fetching a row costs
// as much as screening a hundred thousand, so nothing is fetched until every screen has been swept.
// docs/internals/brute-force.md explains the method.
#pragma once

#include "server/ops/knn/brute_force/tiles.h"
#include "server/ops/knn/merge.h"

namespace clserve::knn {

// For each query of a task, the rows whose scores allow the lowest sums, among all that have been
// added.
class Pools {
 public:
  // Whether pools should beat streaming `rows`, and fit the scratch memory. A query is expected to
  // measure `inflation` times k rows.
  static bool Suit(const DeviceFacts& facts, const StoredRows& rows, int64_t queries, int64_t k,
                   double inflation);

  // They must suit the task, which must outlive them.
  static absl::StatusOr<Pools> Start(CommandQueue& queue, const SearchTask& task, double inflation);

  // Sweeps a screen of `count` of the rows, from `first` on. `eligible` is null if all of those
  // are. Each call must have later rows than the last.
  absl::Status Add(const Screen& screen, int64_t first, int64_t count, const Eligible* eligible);

  struct Outcome {
    // The uint32 numbers of the queries whose pools proved too small. These must be searched again.
    Buffer unfinished;
    int64_t unfinished_count = 0;
    // The inflation that the pools should have been started with.
    double inflation = 0;
  };
  // Fills the task's results. `points` are all the rows that were added. Unless `earlier` is empty,
  // its limits are the task's, and the results may lack rows that a merge with it would drop. Waits
  // for the queue.
  absl::StatusOr<Outcome> Measure(const Points& points, const Ranking& earlier);

 private:
  Pools(CommandQueue& queue, const SearchTask& task, double inflation);

  Program MakeProgram() const;
  // A work-group for each of `queries`.
  Grid GridFor(int64_t queries) const;

  CommandQueue& queue_;
  const SearchTask& task_;
  const double inflation_;
  const int64_t size_;
  Buffer states_;
  Buffer entries_;
  Tiles tiles_;
};

}  // namespace clserve::knn
