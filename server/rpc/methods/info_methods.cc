// ListDevices and GetServerInfo.
#include "clserve/v1/compute.pb.h"
#include "server/rpc/methods/methods.h"

namespace clserve {
namespace {

absl::Status ListDevices(const v1::ListDevicesRequest& /*request*/,
                         v1::ListDevicesResponse& response, Call& /*call*/, Services& services) {
  for (const auto& queue : services.scheduler.queues()) {
    const Device& device = queue->device();
    v1::Device& listed = *response.add_devices();
    listed.set_id(device.facts().id);
    listed.set_name(device.facts().name);
    listed.set_type(device.kind().type);
    listed.set_memory_bytes(device.facts().memory_bytes);
    listed.set_budget_bytes(device.facts().budget_bytes);
    listed.set_used_bytes(device.counters().used_bytes);
  }
  return absl::OkStatus();
}

absl::Status GetServerInfo(const v1::GetServerInfoRequest& /*request*/,
                           v1::GetServerInfoResponse& response, Call& /*call*/,
                           Services& services) {
  response.set_server_id(services.server_id);
  response.set_version(CLSERVE_VERSION);
  response.set_shm_socket(services.shm_socket);
  response.set_max_message_bytes(services.max_message_bytes);
  response.set_host_budget_bytes(services.host_budget.limit());
  response.set_host_used_bytes(services.host_budget.used());
  response.set_handles(static_cast<int64_t>(services.handles.size()));
  return absl::OkStatus();
}

}  // namespace

std::vector<Method> InfoMethods() {
  return {
      {ComputePath("ListDevices"),
       AnswerAtOnce<v1::ListDevicesRequest, v1::ListDevicesResponse, ListDevices>},
      {ComputePath("GetServerInfo"),
       AnswerAtOnce<v1::GetServerInfoRequest, v1::GetServerInfoResponse, GetServerInfo>},
  };
}

}  // namespace clserve
