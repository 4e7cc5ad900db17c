// What a gRPC target says of where its servers are.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace clserve::client_internal {

// Whether calls to `target` are sure never to reach a network. It looks up no name.
bool IsOnThisHost(absl::string_view target);

// The HOST:PORT in a target, whose host a server's certificate must have. Empty if the target
// lists addresses or names a Unix socket.
std::string AuthorityOf(absl::string_view target);

}  // namespace clserve::client_internal
