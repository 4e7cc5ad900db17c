#pragma once

#include "server/handles/handle_table.h"
#include "server/index/index_catalog.h"
#include "server/rpc/transport/call.h"
#include "server/rpc/transport/health.h"
#include "server/scheduler/scheduler.h"
#include "server/shm/region_table.h"

namespace clserve {

class Group;

// The parts of the server that handlers use.
struct Services {
  Scheduler& scheduler;
  HandleTable& handles;
  RegionTable& regions;
  IndexCatalog& indexes;
  Health& health;
  Budget& host_budget;
  // For work that blocks.
  ThreadPool& pool;

  std::string server_id;
  std::string shm_socket;
  size_t max_message_bytes = 0;
  // Null without --peers.
  Group* group = nullptr;
};

}  // namespace clserve
