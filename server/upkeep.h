#pragma once

#include <span>

#include "server/base/heap.h"
#include "server/base/periodic.h"
#include "server/rpc/services.h"

namespace clserve {

// The server's periodic work: it checks the devices, ends what has expired and gives free memory
// back.
class Upkeep {
 public:
  // The pool of `services` may still use the other services and `devices` after this is destroyed.
  Upkeep(const Services& services, std::span<const std::unique_ptr<Device>> devices,
         Duration device_timeout, size_t host_bytes);

 private:
  void RunRound();
  void CheckDevices();

  const Services& services_;
  const std::span<const std::unique_ptr<Device>> devices_;
  const Duration device_timeout_;
  int64_t rounds_ = 0;
  Periodic thread_;
  HeapTrimmer heap_;
  Periodic heap_thread_;
};

}  // namespace clserve
