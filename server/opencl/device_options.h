#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "absl/status/status.h"
#include "server/opencl/device_facts.h"

namespace clserve {

enum class DriverCall { kAllocate, kLaunch, kWait };

struct DeviceOptions {
  // By default, most of the device.
  std::optional<size_t> budget_bytes;
  // Time each command on a GPU by its own clock. On an H100 that adds 6 to 8 us to each.
  bool profile = false;

  // The rest lets tests run every kernel on one machine.
  // Forcing a shape also turns PTX and native tensor cores off.
  std::optional<LaunchShape> shape;
  bool emulate_tensor_cores = false;
  std::optional<size_t> max_buffer_bytes;
  // Buffers are not rounded up to a size class and start out as garbage, so that a kernel that
  // strays or leaves a byte unwritten is caught.
  bool poison_buffers = false;
  // Allocating beyond a job's reservation is an error, so that a plan that is too small is caught.
  bool enforce_plans = false;
  // A CPU device copies as a GPU does: through pinned memory, and ahead on a second queue.
  bool copy_as_gpu = false;
  // False for Oclgrind, which can crash if one thread releases a buffer while another uses the
  // driver. Background threads unpin memory and trim free buffers, so nothing is pinned or trimmed.
  bool driver_is_thread_safe = true;
  // Runs before each such call, and can fail it or block it. Called from any thread.
  std::function<absl::Status(DriverCall)> inject_fault;
};

}  // namespace clserve
