#pragma once

#include "server/ops/knn/eligible.h"
#include "server/values/device_cache.h"

namespace clserve::knn {

// The rows of a partition that are live, on the device. It keeps the bitmap of the generation that
// was searched last, and makes the next from that one and the few rows that have been removed
// since. Thread-safe.
class LiveBitmap {
 public:
  // The partition has `points` rows of the segment, from `first` on.
  LiveBitmap(int64_t first, int64_t points) : first_(first), points_(points) {}

  // The bitmap that is kept, if that is the one of `live`. Otherwise it queues a new one.
  absl::StatusOr<EligiblePtr> Of(CommandQueue& queue, const RowSet& live) const;
  // Keeps what Of has returned for `live`. If that is new, this waits for the queue.
  absl::Status Keep(CommandQueue& queue, const RowSet& live, const Eligible& bitmap);

  size_t HeldBytes() const;

 private:
  struct Generation {
    RowSet live;
    DeviceCache<Eligible> bitmap{EvictionRank::kOptional};
  };

  // Those of the segment's `rows` that are the partition's, counted from its first.
  std::vector<uint32_t> OwnRowsAmong(std::span<const int64_t> rows) const;
  std::shared_ptr<Generation> last() const;

  const int64_t first_;
  const int64_t points_;
  mutable Mutex mutex_;
  std::shared_ptr<Generation> last_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve::knn
