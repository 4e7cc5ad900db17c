// Searches with a tree once that has been chosen. This sets how long queries may walk, and deals
// with those that stop before their end.
#pragma once

#include <atomic>

#include "server/ops/knn/searcher.h"
#include "server/ops/knn/tree/refits.h"
#include "server/ops/knn/workload.h"

namespace clserve::knn {

// A query in a region that a bitmap has emptied would visit all the points there. This returns the
// visits after which it stops. By then, queries like it have lost as much time as refitting the
// tree takes. `visits` is the mean for ordinary queries.
int64_t BudgetBeforeRefit(const Workload& work, double visits);

// For the searches of one set of points. Thread-safe.
class TreeSearch {
 public:
  // `brute_force` finishes the queries that give up.
  explicit TreeSearch(Searcher& brute_force) : brute_force_(brute_force) {}

  // As Searcher::Begin, for queries that are expected to make `visits` on average.
  absl::StatusOr<QueuedSearch> Begin(CommandQueue& queue, const Points& points, const TreePtr& tree,
                                     const SearchTask& task, const FinalResults* final_results,
                                     const Workload& work, double visits);

  // It is true before the first search, since nothing is known yet.
  bool many_gave_up_last_time() const { return many_gave_up_last_time_; }
  size_t HeldBytes() const { return refits_.HeldBytes(); }

 private:
  Searcher& brute_force_;
  Refits refits_;
  std::atomic<bool> many_gave_up_last_time_ = true;
  // These describe the last walk that had a bitmap but no refitted boxes. They hold the bitmap's
  // identity, and whether most queries stopped early.
  std::atomic<uint64_t> last_bitmap_ = UINT64_MAX;
  std::atomic<bool> last_bitmap_emptied_region_ = false;
};

}  // namespace clserve::knn
