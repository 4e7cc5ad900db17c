#include "server/opencl/memory_need.h"

#include <algorithm>

namespace clserve {

void MemoryNeed::Share(const void* key, size_t bytes) {
  const auto found = std::find_if(shared.begin(), shared.end(),
                                  [key](const Shared& entry) { return entry.key == key; });
  if (found == shared.end()) {
    shared.push_back({key, bytes});
  } else {
    found->bytes = std::max(found->bytes, bytes);
  }
}

void MemoryNeed::Add(const MemoryNeed& other) {
  const size_t device_sum = device_bytes + other.device_bytes;
  const size_t host_sum = host_bytes + other.host_bytes;
  Cover(other);
  device_bytes = device_sum;
  host_bytes = host_sum;
}

void MemoryNeed::Cover(const MemoryNeed& other) {
  device_bytes = std::max(device_bytes, other.device_bytes);
  host_bytes = std::max(host_bytes, other.host_bytes);
  for (const Shared& entry : other.shared) Share(entry.key, entry.bytes);
}

size_t MemoryNeed::TotalDeviceBytes() const {
  size_t total = device_bytes;
  for (const Shared& entry : shared) total += entry.bytes;
  return total;
}

size_t MemoryNeed::TotalDeviceBytesWith(const MemoryNeed& other) const {
  size_t total = TotalDeviceBytes() + other.TotalDeviceBytes();
  for (const Shared& mine : shared) {
    for (const Shared& theirs : other.shared) {
      if (mine.key == theirs.key) total -= std::min(mine.bytes, theirs.bytes);
    }
  }
  return total;
}

}  // namespace clserve
