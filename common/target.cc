#include "common/target.h"

#include <arpa/inet.h>

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace clserve {
namespace {

bool IsUnixSocket(absl::string_view target) {
  return absl::StartsWith(target, "unix:") || absl::StartsWith(target, "unix-abstract:");
}

bool ListsAddresses(absl::string_view target) {
  return absl::StartsWith(target, "ipv4:") || absl::StartsWith(target, "ipv6:");
}

// What follows the scheme, and the name server if there is one.
std::string PathOf(absl::string_view target) {
  if (ListsAddresses(target) || absl::StartsWith(target, "dns:")) {
    target.remove_prefix(target.find(':') + 1);
    if (absl::ConsumePrefix(&target, "//")) {
      target.remove_prefix(std::min(target.find('/'), target.size()));
    }
  }
  return absl::StrReplaceAll(absl::StripPrefix(target, "/"), {{"%5B", "["}, {"%5D", "]"}});
}

// Connecting to the unspecified address, which a server may print as its own, stays on the host.
bool IsLoopback(const std::string& host) {
  in6_addr address{};
  // An IPv4 address is read in its IPv6 form, so that one test covers both ways to write it.
  if (inet_pton(AF_INET6, host.c_str(), &address) != 1 &&
      inet_pton(AF_INET6, ("::ffff:" + host).c_str(), &address) != 1) {
    return absl::EqualsIgnoreCase(host, "localhost");
  }
  if (!IN6_IS_ADDR_V4MAPPED(&address)) {
    return IN6_IS_ADDR_LOOPBACK(&address) || IN6_IS_ADDR_UNSPECIFIED(&address);
  }
  const uint32_t ipv4 = ntohl(address.s6_addr32[3]);
  return ipv4 >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET || ipv4 == INADDR_ANY;
}

}  // namespace

std::vector<std::string> EndpointsOf(absl::string_view target) {
  if (ListsAddresses(target)) return absl::StrSplit(PathOf(target), ',');
  return {PathOf(target)};
}

std::string HostOf(absl::string_view endpoint) {
  if (absl::ConsumePrefix(&endpoint, "["))
    return std::string(endpoint.substr(0, endpoint.find(']')));
  const bool has_port = std::ranges::count(endpoint, ':') == 1;
  return std::string(has_port ? endpoint.substr(0, endpoint.find(':')) : endpoint);
}

bool NamesDnsServer(absl::string_view target) {
  return absl::StartsWith(target, "dns://") && !absl::StartsWith(target, "dns:///");
}

bool IsOnThisHost(absl::string_view target) {
  if (IsUnixSocket(target)) return true;
  // A name server that the target chooses could give any address, even for "localhost".
  return !NamesDnsServer(target) && std::ranges::all_of(EndpointsOf(target), IsLoopback, HostOf);
}

std::string AuthorityOf(absl::string_view target) {
  return IsUnixSocket(target) || ListsAddresses(target) ? "" : PathOf(target);
}

}  // namespace clserve
