#pragma once

#include <atomic>

#include "server/base/clock.h"
#include "server/ops/knn/searcher.h"
#include "server/ops/knn/segments/layout.h"
#include "server/ops/knn/segments/subset.h"
#include "server/values/device_cache.h"

namespace clserve::knn {

// A copy of `count` ids from `first` on, or the buffer of `ids` itself if that is all of them.
absl::StatusOr<Buffer> IdsOnDevice(CommandQueue& queue, Value& ids, int64_t first, int64_t count);

// Consecutive rows of a segment, and what one device holds of them. The device may evict any of
// that between searches, and it is made again when it is next needed. Thread-safe.
class Partition {
 public:
  // What a search needs, which stays on the device while this lives.
  struct Hold {
    Points points;
    // Null without ids.
    Buffer ids;
    std::array<std::shared_ptr<const void>, 2> cached;
  };

  // `ids` may be null.
  Partition(const StoredRows& rows, Value* ids, const SegmentSpec& spec,
            const SegmentLayout& layout);

  int64_t first() const { return stored_.first; }
  int64_t count() const { return stored_.count; }
  Searcher& searcher() const { return *searcher_; }
  RecentSubsets& subsets() { return subsets_; }

  // `may_hold_rows` says whether optional rows may go to the device. Rows that do are checked, and
  // others are checked when a screen or a tree is built of them.
  absl::StatusOr<Hold> Acquire(CommandQueue& queue, bool may_hold_rows);
  // The first call that succeeds builds what loading an index would have. A search alone builds
  // only what it repays itself, so that searches of a few queries would stream the rows for ever.
  absl::Status BuildOnce(CommandQueue& queue, const Points& points);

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
  // Adds optional rows to the search's reservation, if they are on the device or should go there.
  bool ClaimRows(CommandQueue& queue);
  absl::StatusOr<Rows> LoadRows(CommandQueue& queue, std::shared_ptr<const void>& cached);

  const StoredRows stored_;
  Value* const stored_ids_;
  const SegmentLayout layout_;
  const std::unique_ptr<Searcher> searcher_;
  DeviceCache<Rows> rows_;
  DeviceCache<Ids> ids_;
  RecentSubsets subsets_;
  std::atomic<bool> value_is_checked_ = false;
  std::atomic<bool> is_built_ = false;
  // When a search last looked for room for optional rows. Empty before the first.
  std::atomic<Clock::time_point> sought_room_ = Clock::time_point();
};

}  // namespace clserve::knn
