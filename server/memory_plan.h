#pragma once

#include <span>
#include <vector>

#include "server/opencl/discovery.h"
#include "server/options.h"

namespace clserve {

// How the server's memory is divided. The parts on the host add up to --host-memory.
struct MemoryPlan {
  // `machine_bytes` is what the machine or the container has.
  static absl::StatusOr<MemoryPlan> Make(const ServerOptions& options,
                                         std::span<const FoundDevice> devices,
                                         size_t machine_bytes);

  // --host-memory, or its default.
  size_t host_bytes = 0;
  // For MessageMemory: the largest message, the budget for messages of known size, and the permits
  // for those of unknown size.
  size_t max_message_bytes = 0;
  size_t known_message_bytes = 0;
  size_t message_permits = 0;
  // Values off the devices, and shared regions.
  size_t host_value_bytes = 0;
  // For each device. That of a CPU or an integrated GPU is host memory.
  std::vector<size_t> device_bytes;
};

}  // namespace clserve
