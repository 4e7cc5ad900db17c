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
  // `origins` lists at least one row, in order.
  static absl::StatusOr<Gathered> From(CommandQueue& queue, const Points& points, Buffer origins);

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
  // Tells filters apart: the identity of the rows that the host found, or 0 if those are all, and
  // the text of a condition that was left to the device.
  using Name = std::pair<uint64_t, std::string>;
  static constexpr int64_t kUnknownCount = -1;

  explicit Subset(Name name) : name_(std::move(name)) {}

  const Name& name() const { return name_; }
  int64_t count() const { return count_; }
  void set_count(int64_t count) { count_ = count; }
  // Whether more than one search has asked for it.
  bool is_reused() const { return is_reused_; }
  void NoteReuse() { is_reused_ = true; }

  // The place for the bitmap of these rows.
  DeviceCache<Eligible>& matching() { return matching_; }
  // The place for the bitmap of those that are `live`, among the partition's rows or the gathered
  // ones. Only the last is kept.
  std::shared_ptr<DeviceCache<Eligible>> EligibleAmong(const RowSet& live, bool gathered);
  void DropBitmaps();

  // Notes that a search took `seconds` longer than it would have with the gathered copy, and
  // returns the total since the copy was last made.
  double AddForgoneSeconds(double seconds) { return forgone_seconds_ += seconds; }
  bool is_gathered() const { return gathered_.bytes() > 0; }
  // The copy, for which `gather` is called if the device has none.
  absl::StatusOr<std::shared_ptr<const Gathered>> Copy(
      CommandQueue& queue, absl::FunctionRef<absl::StatusOr<Gathered>()> gather);
  // The searcher of the copy, which the first call makes.
  Searcher& searcher(absl::FunctionRef<std::unique_ptr<Searcher>()> make);

  size_t HeldBytes() const;

 private:
  // The bitmap for one generation.
  struct LiveRows {
    uint64_t live_identity = 0;
    bool gathered = false;
    DeviceCache<Eligible> eligible{EvictionRank::kOptional};
  };

  const Name name_;
  std::atomic<int64_t> count_ = kUnknownCount;
  std::atomic<bool> is_reused_ = false;
  std::atomic<double> forgone_seconds_ = 0;
  DeviceCache<Eligible> matching_{EvictionRank::kOptional};
  DeviceCache<Gathered> gathered_{EvictionRank::kOptional};
  mutable Mutex mutex_;
  std::shared_ptr<LiveRows> live_rows_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<Searcher> searcher_ ABSL_GUARDED_BY(mutex_);
};

// A partition's most recently used subsets. Thread-safe.
class RecentSubsets {
 public:
  // The partition has this many rows.
  explicit RecentSubsets(int64_t points) : points_(points) {}

  // The subset of this name, which is made if there is none.
  std::shared_ptr<Subset> Find(Subset::Name name);

  size_t HeldBytes() const;

 private:
  const int64_t points_;
  mutable Mutex mutex_;
  // The most recently used first.
  std::list<std::shared_ptr<Subset>> subsets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve::knn
