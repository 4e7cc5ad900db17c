#pragma once

#include <filesystem>

#include "server/cluster/group.h"
#include "server/options.h"
#include "server/rpc/transport/grpc_setup.h"

namespace clserve {

// The group that the flags describe, or null without --peers. `address` is where the server
// listens.
absl::StatusOr<std::unique_ptr<Group>> JoinGroup(const ServerOptions& options,
                                                 const std::string& address, const TlsSettings& tls,
                                                 const std::filesystem::path& data_directory);

}  // namespace clserve
