#pragma once

#include <cstddef>
#include <vector>

namespace clserve {

// An upper bound on the memory that some work holds at one time. Sizes are those that it asks for:
// the scheduler allows for the buffer pool's rounding.
struct MemoryNeed {
  struct Shared {
    const void* key;
    size_t bytes;
  };

  // What the work allocates on the device for itself: scratch space, copies of inputs, and outputs
  // that stay there. A buffer that only queued commands still hold need not be counted.
  size_t device_bytes = 0;
  // What it holds on the device and shares with other work, such as an index's screens, whether or
  // not that is there already. Over all running jobs, equal keys count once, at their largest.
  std::vector<Shared> shared;
  // What it takes from the host budget.
  size_t host_bytes = 0;

  // Adds an entry to `shared`, or raises the one that has this key.
  void Share(const void* key, size_t bytes);
  // Becomes the need of this work and `other` running at the same time.
  void Add(const MemoryNeed& other);
  // Becomes a need that is enough for this work and `other` running one after the other.
  void Cover(const MemoryNeed& other);

  // `device_bytes` and all that is shared.
  size_t TotalDeviceBytes() const;
  // What that would be after Add(other).
  size_t TotalDeviceBytesWith(const MemoryNeed& other) const;
};

// The most of a device's budget that long jobs hold together. The rest lets shorter ones pass, so
// an operation that can choose its tiles should plan within this.
inline size_t LongJobBytes(size_t budget_bytes) { return budget_bytes / 8 * 7; }

}  // namespace clserve
