// The commands that ask about the server itself.
#pragma once

#include "client/cli/workspace.h"

namespace clserve::cli {

absl::Status RunDevices(const Workspace& workspace);
absl::Status RunHealth(const Workspace& workspace, const std::string& server,
                       const std::string& service);

}  // namespace clserve::cli
