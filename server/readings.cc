#include "server/readings.h"

#include "server/cluster/group.h"

namespace clserve {

ServerReadings TakeReadings(const Services& services, const Dispatcher& dispatcher,
                            const MessageMemory& messages) {
  ServerReadings now{.serving = services.health.state() == Health::State::kServing,
                     .calls = dispatcher.calls(),
                     .message_bytes = messages.reserved_bytes(),
                     .host_budget_bytes = services.host_budget.limit(),
                     .host_used_bytes = services.host_budget.used(),
                     .handles = services.handles.size(),
                     .regions = services.regions.size(),
                     .loaded_indexes = services.indexes.loaded()};
  const IndexCounters& counters = services.indexes.context().counters;
  now.indexes = {counters.changes,        counters.commits,     counters.added_rows,
                 counters.removed_rows,   counters.compactions, counters.failed_compactions,
                 counters.compacted_bytes};
  for (const LoadedSnapshotPtr& snapshot : services.indexes.Snapshots()) {
    now.indexes.most_segments = std::max(now.indexes.most_segments, snapshot->segments.size());
    for (const LiveSegment& segment : snapshot->segments) {
      now.indexes.dead_rows += segment.live.size() - segment.live.count();
    }
  }
  for (const auto& queue : services.scheduler.queues()) {
    const DeviceFacts& facts = queue->device().facts();
    const Device::Counters counters = queue->device().counters();
    now.devices.push_back({facts.id, facts.budget_bytes, counters.used_bytes, queue->waiting(),
                           counters.compiles, counters.driver_allocations, counters.busy_seconds});
  }
  for (const auto& [address, peer] :
       services.group ? services.group->members() : Group::Members()) {
    if (peer == nullptr) continue;
    const Peer::Counters& asked = peer->counters();
    now.peers.push_back({address, peer->is_up(), asked.parts, asked.seconds, asked.moved_parts});
  }
  return now;
}

}  // namespace clserve
