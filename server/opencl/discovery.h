#pragma once

#include <string>
#include <vector>

#include "server/opencl/device_selector.h"

namespace clserve {

struct FoundDevice {
  // Its place among all that were found, and the selector that picks it alone.
  size_t position = 0;
  std::string id;
  DeviceKind kind;
  std::string name;
  size_t memory_bytes = 0;
  // An extension that the kernels need and it lacks, or empty.
  std::string missing_extension;
  // The cl_device_id.
  void* handle = nullptr;
};

// Every OpenCL device of this machine. The first call sets PoCL's environment, so make it before
// starting threads.
const std::vector<FoundDevice>& FoundDevices();

// The positions in FoundDevices() that `selector` picks.
std::vector<size_t> MatchFoundDevices(const DeviceSelector& selector);

// The devices for --devices. An empty selector picks every GPU, else every CPU device. Errors list
// what was found.
absl::StatusOr<std::vector<FoundDevice>> SelectDevices(absl::string_view selector);

}  // namespace clserve
