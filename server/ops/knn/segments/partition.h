#pragma once

#include <atomic>

#include "server/base/clock.h"
#include "server/ops/knn/searcher.h"
#include "server/ops/knn/segments/key_columns.h"
#include "server/ops/knn/segments/layout.h"
#include "server/ops/knn/segments/live_bitmap.h"
#include "server/ops/knn/segments/pooled_inflation.h"
#include "server/ops/knn/segments/subset.h"
#include "server/values/device_cache.h"

namespace clserve::knn {

// A copy of `count` ids from `first` on, or the buffer of `ids` itself if that is all of them.
absl::StatusOr<Buffer> IdsOnDevice(CommandQueue& queue, Value& ids, int64_t first, int64_t count);

// Consecutive rows of a segment, and what one device holds of them. The device may evict any of
// that between searches, and it is made again when it is next needed. Thread-safe.
class Partition {
 public:
  // Keeps what a search needs from being evicted for as long as it lives.
  struct Hold {
    Points points;
    // Null without ids.
    Buffer ids;
    // The cache entries of the ids and of the rows.
    std::array<std::shared_ptr<const void>, 2> cached;
  };

  // `labels` and `ids` are those of the whole segment. `ids` may be null.
  Partition(const StoredRows& rows, const Labels& labels, Value* ids, const SegmentSpec& spec,
            const SegmentLayout& layout);

  int64_t first() const { return stored_.first; }
  int64_t count() const { return stored_.count; }
  Searcher& searcher() const { return *searcher_; }
  KeyColumns& key_columns() { return key_columns_; }
  LiveBitmap& live() { return live_; }
  RecentSubsets& subsets() { return subsets_; }
  // For the pools that start with this partition.
  PooledInflation& pooled_inflation() { return pooled_inflation_; }
  // Its rows where they are stored, whether or not the device has them too.
  Points StoredPoints() const { return {stored_, layout_.piece_rows, layout_.doubling_bytes}; }

  // Brings the ids and the rows to the device, if they are not there. Optional rows go there only
  // if `may_hold_rows` and there is spare room. Rows are checked when they are loaded, or else when
  // a screen or a tree is built of them.
  absl::StatusOr<Hold> Acquire(CommandQueue& queue, bool may_hold_rows);
  // Whether Acquire would not even look for room for the rows now.
  bool StaysWithoutRows(const Device& device, bool may_hold_rows) const;
  // Builds what loading an index would have, unless an earlier call has done so. A search by itself
  // builds only what it repays, so without this, searches of a few queries would stream the rows
  // for ever.
  absl::Status BuildOnce(CommandQueue& queue, const Points& points);

  // Notes that a search has come, and returns how many have.
  int64_t NoteSearch() { return ++searches_; }
  // Notes that a search took `seconds` longer than it would have with a tree, and returns the
  // total.
  double AddSecondsWithoutTree(double seconds) { return seconds_without_tree_ += seconds; }

  // What the device has now.
  bool HasRowsOn(const Device& device) const;
  size_t HeldBytesOn(const Device& device) const;

 private:
  struct Ids {
    size_t bytes() const { return buffer.size(); }

    Buffer buffer;
  };

  // Whether the segment's own value is what the device searches, so that no copy is made of it.
  bool SearchesValueItself() const;
  size_t row_bytes() const { return count() * layout_.row_bytes; }
  // Tries to add optional rows to the search's reservation, if they are on the device or should go
  // there. Returns whether it did.
  bool ClaimRows(CommandQueue& queue);
  absl::StatusOr<Rows> LoadRows(CommandQueue& queue, std::shared_ptr<const void>& cached);

  const StoredRows stored_;
  Value* const stored_ids_;
  const SegmentLayout layout_;
  const std::unique_ptr<Searcher> searcher_;
  DeviceCache<Rows> rows_;
  DeviceCache<Ids> ids_;
  KeyColumns key_columns_;
  LiveBitmap live_;
  RecentSubsets subsets_;
  PooledInflation pooled_inflation_;
  std::atomic<bool> value_is_checked_ = false;
  std::atomic<bool> is_built_ = false;
  std::atomic<int64_t> searches_ = 0;
  std::atomic<double> seconds_without_tree_ = 0;
  // When a search last looked for room for optional rows. Empty before the first.
  std::atomic<Clock::time_point> sought_room_ = Clock::time_point();
};

}  // namespace clserve::knn
