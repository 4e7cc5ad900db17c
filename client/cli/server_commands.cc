#include "client/cli/commands.h"
#include "common/status_macros.h"

namespace clserve::cli {

absl::Status RunListIndexes(const Workspace& workspace) {
  ASSIGN_OR_RETURN(const auto indexes, workspace.client.ListIndexes(workspace.call));
  workspace.reporter->Indexes(indexes);
  return absl::OkStatus();
}

absl::Status RunDeleteIndex(const Workspace& workspace, const std::string& name) {
  RETURN_IF_ERROR(workspace.client.DeleteIndex(name, workspace.call));
  workspace.reporter->IndexDeleted(name);
  return absl::OkStatus();
}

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
