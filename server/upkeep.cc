#include "server/upkeep.h"

#include <malloc.h>

namespace clserve {
namespace {

constexpr std::chrono::milliseconds kUpkeepPeriod(500);
constexpr std::chrono::milliseconds kHeapCheckPeriod(100);
// Free memory that a load has not wanted for this long goes back to the driver and the system.
constexpr std::chrono::seconds kKeepFreeMemoryFor(30);

}  // namespace

Upkeep::Upkeep(const Services& services, std::span<const std::unique_ptr<Device>> devices,
               Duration device_timeout, size_t host_bytes)
    : services_(services),
      devices_(devices),
      device_timeout_(device_timeout),
      thread_(kUpkeepPeriod, [this] { RunRound(); }),
      heap_(host_bytes),
      heap_thread_(kHeapCheckPeriod, [this] { heap_.TrimIfOverBudget(); }) {}

void Upkeep::RunRound() {
  CheckDevices();
  services_.health.WakeWatchers();
  for (const auto& queue : services_.scheduler.queues()) queue->DropUnwanted();
  // Freeing memory can wait for a device, and this thread must stay free to notice a hung one.
  services_.pool.Post([&handles = services_.handles] { handles.ReleaseExpired(); });
  if (++rounds_ % (kKeepFreeMemoryFor / kUpkeepPeriod) != 0) return;
  services_.pool.Post([devices = devices_] {
    for (const auto& device : devices) device->TrimBuffers(kKeepFreeMemoryFor);
    malloc_trim(0);
  });
}

void Upkeep::CheckDevices() {
  for (const auto& device : devices_) {
    const absl::Status health = device->Health(device_timeout_);
    if (!health.ok()) services_.health.Break(health);
  }
}

}  // namespace clserve
