#pragma once

#include <list>

#include "server/ops/knn/eligible.h"
#include "server/ops/knn/tree/tree.h"
#include "server/values/device_cache.h"

namespace clserve::knn {

using SharedTree = std::shared_ptr<const Tree>;

// The boxes that Refit has made for the last few bitmaps, which stay on the device in spare room.
// Thread-safe.
class Refits {
 public:
  // `whole` with boxes that fit `eligible`, if those are here and the search has room for them.
  // Otherwise `whole` itself.
  SharedTree Find(CommandQueue& queue, const SharedTree& whole, const Eligible& eligible);
  // The same, but it makes the boxes if there is room.
  absl::StatusOr<SharedTree> Make(CommandQueue& queue, const SharedTree& whole,
                                  const Eligible& eligible);

  size_t HeldBytes() const;

 private:
  struct Boxes {
    size_t bytes() const { return boxes.size() + first_rows.size(); }

    Buffer boxes;
    Buffer first_rows;
  };

  struct Entry {
    // A tree that is evicted and built again may arrange its points differently.
    std::weak_ptr<const Tree> whole;
    uint64_t eligible_identity = 0;
    DeviceCache<Boxes> boxes{EvictionRank::kOptional};
  };

  // Null if there is none, unless it `adds` one.
  std::shared_ptr<Entry> EntryFor(const SharedTree& whole, const Eligible& eligible, bool adds);
  static SharedTree WithBoxes(const Tree& whole, const std::shared_ptr<const Boxes>& fitted);

  mutable Mutex mutex_;
  // The most recently used first.
  std::list<std::shared_ptr<Entry>> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve::knn
