#pragma once

#include <span>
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
  // What other programs leave of that. SelectDevices sets it, where the driver can tell.
  std::optional<size_t> free_bytes;
  // Its buffers take the host's memory, as those of a CPU or an integrated GPU do.
  bool shares_host_memory = false;
  // Why it cannot run the kernels exactly, in words that follow "it", such as "has no compiler".
  // Empty if it can.
  std::string defect;
  // The cl_device_id.
  void* handle = nullptr;
};

// What a driver says that a device can do.
struct DeviceAbilities {
  bool is_cpu = false;
  // As in "OpenCL C 1.2 ".
  std::string language_version;
  std::string extensions;
  bool has_compiler = false;
  // These two are about float32. OpenCL requires both of float64.
  bool has_subnormals = false;
  bool rounds_roots_correctly = false;
};

// What keeps such a device from running the kernels, as FoundDevice::defect words it.
std::string FindDefect(const DeviceAbilities& abilities);

// Every OpenCL device of this machine. The first call sets PoCL's environment, so make it before
// starting threads.
const std::vector<FoundDevice>& FoundDevices();

// The positions in FoundDevices() that `selector` picks.
std::vector<size_t> MatchFoundDevices(const DeviceSelector& selector);

// The devices for --devices. An empty selector picks every GPU, else every CPU device. Those with a
// defect are logged and skipped. If none is left, the error lists what was found.
absl::StatusOr<std::vector<FoundDevice>> SelectDevices(
    absl::string_view selector, std::span<const FoundDevice> found = FoundDevices());

}  // namespace clserve
