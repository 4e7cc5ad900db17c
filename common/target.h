// What a gRPC target says of where its servers are.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace clserve {

// The HOST:PORT of each address that a target lists, or else its one name. The port may be missing.
std::vector<std::string> EndpointsOf(absl::string_view target);
// Without its port or brackets.
std::string HostOf(absl::string_view endpoint);
// Whether the target says which DNS server to ask.
bool NamesDnsServer(absl::string_view target);

// Whether calls to `target` are sure never to reach a network. It looks up no name.
bool IsOnThisHost(absl::string_view target);

// The HOST:PORT in a target, whose host a server's certificate must have. Empty if the target
// lists addresses or names a Unix socket.
std::string AuthorityOf(absl::string_view target);

}  // namespace clserve
