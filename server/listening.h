#pragma once

#include "server/options.h"
#include "server/rpc/transport/dispatcher.h"

namespace clserve {

// Checks that the server may and can listen where `options` say, and reads its credentials.
absl::StatusOr<Dispatcher::Options> PrepareListening(const ServerOptions& options);

}  // namespace clserve
