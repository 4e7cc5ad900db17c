// What a device keeps for the filters that searches of a partition use again and again.
#pragma once

#include <atomic>
#include <list>

#include "server/ops/knn/eligible.h"
#include "server/ops/knn/searcher.h"
#include "server/values/device_cache.h"

namespace clserve::knn {

// A dense copy of some rows of a larger set of points.
struct Gathered {
  // `which` is in order and not empty.
  static absl::StatusOr<Gathered> From(CommandQueue& queue, const Points& points,
                                       std::vector<uint32_t> which);

  size_t bytes() const { return rows.values.size() + origins.size(); }

  Rows rows;
  // The uint32 row that each has in the larger set.
  Buffer origins;
};

// The rows of a partition that one filter keeps, whether they are live or not, so that it stays
// valid from one generation to the next. Searches either pass over the whole partition with a
// bitmap, or search a gathered copy of these rows. Thread-safe.
class Subset {
 public:
  // The partition has `points` rows of the segment, from `first` on.
  Subset(RowSet matching, int64_t first, int64_t points)
      : matching_(std::move(matching)),
        first_(first),
        points_(points),
        count_(matching_.CountIn(first, points)) {}

  const RowSet& matching() const { return matching_; }
  int64_t count() const { return count_; }

  // Which of the partition's rows, or of the gathered rows, are in this subset and in `live`.
  absl::StatusOr<std::shared_ptr<const Eligible>> EligibleRows(CommandQueue& queue,
                                                               const RowSet& live, bool gathered);

  // Notes that a search took `seconds` longer than it would have with the gathered copy, and
  // returns the total since the copy was last made.
  double AddForgoneSeconds(double seconds) { return forgone_seconds_ += seconds; }
  bool is_gathered() const { return gathered_.bytes() > 0; }
  // The copy, which is made from the partition's `points` if the device has none.
  absl::StatusOr<std::shared_ptr<const Gathered>> Gather(CommandQueue& queue, const Points& points);
  // The searcher of the copy, which the first call makes.
  Searcher& searcher(absl::FunctionRef<std::unique_ptr<Searcher>()> make);

  size_t HeldBytes() const;

 private:
  // The bitmap for one generation.
  struct Bitmap {
    uint64_t live_identity = 0;
    bool gathered = false;
    DeviceCache<Eligible> eligible{EvictionRank::kOptional};
  };

  const RowSet matching_;
  const int64_t first_;
  const int64_t points_;
  const int64_t count_;
  std::atomic<double> forgone_seconds_ = 0;
  DeviceCache<Gathered> gathered_{EvictionRank::kOptional};
  mutable Mutex mutex_;
  std::shared_ptr<Bitmap> bitmap_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<Searcher> searcher_ ABSL_GUARDED_BY(mutex_);
};

// A partition's most recently used subsets. Thread-safe.
class RecentSubsets {
 public:
  // The subset for `matching`, which is made if there is none for a set of its identity.
  std::shared_ptr<Subset> Find(const RowSet& matching, int64_t first, int64_t points);

  size_t HeldBytes() const;

 private:
  mutable Mutex mutex_;
  // The most recently used first.
  std::list<std::shared_ptr<Subset>> subsets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve::knn
