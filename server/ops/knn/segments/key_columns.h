#pragma once

#include <map>

#include "server/labels/series_keys.h"
#include "server/ops/knn/bitmap.h"
#include "server/values/device_cache.h"

namespace clserve::knn {

// Finds the rows of a partition that meet a condition, on the device. For that, it keeps the keys
// of each attribute that has been tested there, in spare room. The host tests attributes that have
// no keys or no room. Thread-safe.
class KeyColumns {
 public:
  // The partition has `count` of the rows of `labels`, from `first` on. The labels must outlive
  // this.
  KeyColumns(const Labels& labels, int64_t first, int64_t count)
      : labels_(labels), first_(first), count_(count) {}

  // The rows that meet it, live or not. Ends tiles within long work.
  absl::StatusOr<Bitmap> RowsMeeting(CommandQueue& queue, const Condition& condition);

  size_t HeldBytes() const;

 private:
  struct Keys {
    size_t bytes() const { return buffer.size(); }

    Buffer buffer;
  };

  struct Column {
    // Empty if the attribute can have none.
    std::optional<SeriesKeys> keys;
    DeviceCache<Keys> on_device{EvictionRank::kOptional};
  };

  // For a condition that tests only `series`. Empty if the device cannot have its keys.
  absl::StatusOr<std::optional<Bitmap>> ByKeys(CommandQueue& queue, const Series& series,
                                               const Condition& condition);
  absl::StatusOr<Bitmap> OnHost(CommandQueue& queue, const Condition& condition) const;
  absl::StatusOr<Column*> ColumnOf(CommandQueue& queue, const Series& series);
  template <typename Key>
  absl::StatusOr<Keys> UploadKeys(CommandQueue& queue, const SeriesKeys& keys) const;

  const Labels& labels_;
  const int64_t first_;
  const int64_t count_;
  mutable Mutex mutex_;
  // Entries are never removed.
  std::map<const Series*, Column> columns_ ABSL_GUARDED_BY(mutex_);
};

// For slow work on the host within a job: a function that ends a tile whenever a tile's time has
// passed, so that other jobs run and cancellation is noticed.
std::function<absl::Status()> EndingTiles(CommandQueue& queue);

}  // namespace clserve::knn
