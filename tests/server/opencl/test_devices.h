#pragma once

#include <algorithm>
#include <random>

#include "server/opencl/device.h"
#include "server/values/value.h"

namespace clserve {

// `count` devices with small budgets. A machine with fewer opens one of its own again.
struct TestDevices {
  explicit TestDevices(size_t device_bytes, size_t host_bytes = 256 * kMiB, int count = 1,
                       const DeviceOptions& options = {})
      : host("the host", host_bytes) {
    for (int i = 0; i < count; ++i) {
      const std::vector<FoundDevice> found = SelectDevices("").value();

      devices.push_back(Device::Open(found[i % found.size()], device_bytes, options, host).value());
    }
  }

  Device::QueueLoan Borrow(int device = 0) const { return devices[device]->BorrowQueue().value(); }

  Budget host;
  std::vector<std::unique_ptr<Device>> devices;
};

// Bytes that depend on `seed` and on their place.
inline Bytes Pattern(size_t size, uint32_t seed) {
  std::minstd_rand random(seed + 1);
  std::string block(std::min<size_t>(size, 4099), '\0');
  for (char& byte : block) byte = static_cast<char>(random());
  std::string text;
  while (text.size() < size) text.append(block, 0, size - text.size());
  return Bytes::Own(std::move(text));
}

inline Tensor PatternTensor(int64_t size, uint32_t seed) {
  return {{DataType::kUint8, {size}}, Pattern(size, seed)};
}

inline bool Holds(Value& value, CommandQueue& queue, const Bytes& expected) {
  const Bytes read = Bytes::Allocate(value.spec().bytes());
  return value.ReadInto(queue, 0, read).ok() && queue.Finish().ok() &&
         read.view() == expected.view();
}

}  // namespace clserve
