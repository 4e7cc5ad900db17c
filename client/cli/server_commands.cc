#include "client/cli/server_commands.h"

#include "common/status_macros.h"

namespace clserve::cli {

absl::Status RunDevices(const Workspace& workspace) {
  ASSIGN_OR_RETURN(const auto devices, workspace.client.ListDevices(workspace.call));
  workspace.reporter->Devices(devices);
  return absl::OkStatus();
}

absl::Status RunHealth(const Workspace& workspace, const std::string& server,
                       const std::string& service) {
  absl::Status status = workspace.client.CheckHealth(service, workspace.call);
  workspace.reporter->Health(server, status);
  return status;
}

}  // namespace clserve::cli
