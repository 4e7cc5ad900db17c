#pragma once

#include "server/rpc/call.h"
#include "server/rpc/health.h"
#include "server/scheduler/scheduler.h"
#include "server/store/handle_table.h"
#include "server/store/index_catalog.h"
#include "server/store/region_table.h"

namespace clserve {

// The parts of the server that handlers use.
struct Services {
  Scheduler& scheduler;
  HandleTable& handles;
  RegionTable& regions;
  IndexCatalog& indexes;
  Health& health;
  const Budget& host_budget;
  // For work that blocks.
  ThreadPool& pool;

  std::string server_id;
  std::string shm_socket;
  size_t max_message_bytes = 0;
};

}  // namespace clserve
