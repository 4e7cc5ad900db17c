#include "server/memory_plan.h"

#include <algorithm>

#include "common/status_macros.h"

namespace clserve {
namespace {

// The rest is for the programs, the compilers and the drivers.
constexpr double kShareOfMachine = 0.8;
constexpr double kShareOfDevice = 0.9;
constexpr size_t kLeastHostBytes = 64 * kMiB;
constexpr size_t kLeastDeviceBytes = kMiB;

}  // namespace

absl::StatusOr<MemoryPlan> MemoryPlan::Make(const ServerOptions& options,
                                            std::span<const FoundDevice> devices,
                                            size_t machine_bytes) {
  const size_t host = options.host_memory.value_or(machine_bytes * kShareOfMachine);
  if (host < kLeastHostBytes) {
    return Invalid("--host-memory is ", FormatBytes(host), "; it must be at least ",
                   FormatBytes(kLeastHostBytes));
  }
  // Messages take a third at most. One call needs its request, and its reply twice.
  MemoryPlan plan{.host_bytes = host};
  plan.max_message_bytes = std::min(options.max_message_bytes, host / 12);
  plan.known_message_bytes = std::max(host / 8, 3 * plan.max_message_bytes);
  plan.message_permits = std::max<size_t>(host / 12 / plan.max_message_bytes, 1);
  const size_t after_messages =
      host - plan.known_message_bytes - plan.message_permits * plan.max_message_bytes;

  const size_t sharing =
      std::count_if(devices.begin(), devices.end(),
                    [](const FoundDevice& device) { return device.shares_host_memory; });
  plan.host_value_bytes = after_messages;
  for (const FoundDevice& device : devices) {
    const size_t available = std::min(device.memory_bytes, device.free_bytes.value_or(SIZE_MAX));
    const size_t most =
        device.shares_host_memory ? std::min(available, after_messages / sharing) : available;
    const size_t usual =
        device.shares_host_memory ? most / 3 * 2 : static_cast<size_t>(most * kShareOfDevice);
    const size_t budget = options.device.budget_bytes.value_or(usual);
    if (budget < kLeastDeviceBytes || budget > most) {
      return Invalid("--device-memory is ", FormatBytes(budget), "; ", device.id, " can have ",
                     FormatBytes(kLeastDeviceBytes), " to ", FormatBytes(most), ", of its ",
                     FormatBytes(device.memory_bytes));
    }
    plan.device_bytes.push_back(budget);
    if (device.shares_host_memory) plan.host_value_bytes -= budget;
  }
  return plan;
}

}  // namespace clserve
