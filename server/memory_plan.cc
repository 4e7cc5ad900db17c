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

  const auto is_cpu = [](const FoundDevice& device) { return device.kind.type == "cpu"; };
  const size_t cpus = std::count_if(devices.begin(), devices.end(), is_cpu);
  plan.host_value_bytes = after_messages;
  for (const FoundDevice& device : devices) {
    const size_t most =
        std::min(device.memory_bytes, is_cpu(device) ? after_messages / cpus : SIZE_MAX);
    const size_t usual = is_cpu(device) ? most / 3 * 2 : static_cast<size_t>(most * kShareOfDevice);
    const size_t budget = options.device.budget_bytes.value_or(usual);
    if (budget < kLeastDeviceBytes || budget > most) {
      return Invalid("--device-memory is ", FormatBytes(budget), "; ", device.id, " can have ",
                     FormatBytes(kLeastDeviceBytes), " to ", FormatBytes(most));
    }
    plan.device_bytes.push_back(budget);
    if (is_cpu(device)) plan.host_value_bytes -= budget;
  }
  return plan;
}

}  // namespace clserve
