#include "server/cluster/resolve.h"

#include <netdb.h>

#include <array>
#include <memory>

#include "absl/strings/numbers.h"
#include "common/status_macros.h"
#include "common/target.h"

namespace clserve {
namespace {

std::string NumericAddress(const addrinfo& entry, int port) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(entry.ai_addr, entry.ai_addrlen, host.data(), host.size(), nullptr, 0,
              NI_NUMERICHOST);
  return entry.ai_family == AF_INET6 ? absl::StrCat("[", host.data(), "]:", port)
                                     : absl::StrCat(host.data(), ":", port);
}

}  // namespace

// gRPC does not tell what its own resolvers find.
absl::StatusOr<std::set<std::string>> ResolveTarget(const char* flag, const std::string& target) {
  if (NamesDnsServer(target)) {
    return Invalid(flag, " is '", target,
                   "'; names are looked up as the system does, so write "
                   "dns:///NAME:PORT");
  }
  std::set<std::string> addresses;
  for (const std::string& endpoint : EndpointsOf(target)) {
    const std::string host = HostOf(endpoint);
    int port = 0;
    if (host.empty() || host == endpoint ||
        !absl::SimpleAtoi(endpoint.substr(endpoint.rfind(':') + 1), &port) || port < 1 ||
        port > UINT16_MAX) {
      return Invalid(flag, " has '", endpoint, "'; each server must be a HOST:PORT");
    }
    const addrinfo wanted{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(host.c_str(), nullptr, &wanted, &found)) {
      return absl::UnavailableError(absl::StrCat(flag, " has '", host, "': ", gai_strerror(error)));
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
    // A server that has an address of each family must count once.
    int family = AF_INET6;
    for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
      if (entry->ai_family == AF_INET) family = AF_INET;
    }
    for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
      if (entry->ai_family == family) addresses.insert(NumericAddress(*entry, port));
    }
  }
  return addresses;
}

}  // namespace clserve
