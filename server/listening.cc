#include "server/listening.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstring>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/credential_file.h"
#include "common/file_descriptor.h"

namespace clserve {
namespace {

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

absl::StatusOr<AddressList> ResolveListenAddress(const char* flag, const std::string& address) {
  const size_t colon = address.rfind(':');
  int port = -1;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port < 0 || port > UINT16_MAX) {
    return Invalid(flag, " is '", address, "'; write HOST:PORT, such as 127.0.0.1:50051");
  }
  const std::string host(
      absl::StripSuffix(absl::StripPrefix(absl::string_view(address).substr(0, colon), "["), "]"));
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found)) {
    return Invalid(flag, " is '", address, "': ", gai_strerror(error));
  }
  return AddressList(found, freeaddrinfo);
}

bool IsLoopback(const AddressList& addresses) {
  for (const addrinfo* entry = addresses.get(); entry != nullptr; entry = entry->ai_next) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(entry->ai_addr);
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(entry->ai_addr);
    if (entry->ai_family == AF_INET ? ntohl(v4->sin_addr.s_addr) >> 24 != IN_LOOPBACKNET
                                    : !IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr)) {
      return false;
    }
  }
  return true;
}

// Sets `port` if it is 0. The result is not open, and errno says why, if the address is unusable.
FileDescriptor BindOne(const sockaddr* address, socklen_t size, uint16_t& port) {
  // Both families have the port at the same place.
  sockaddr_in6 bound{};
  std::memcpy(&bound, address, size);
  bound.sin6_port = htons(port);
  FileDescriptor socket(
      ::socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  const int off = 0;
  setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
  auto* generic = reinterpret_cast<sockaddr*>(&bound);
  if (bind(socket.get(), generic, size) != 0 || getsockname(socket.get(), generic, &size) != 0) {
    return FileDescriptor(-1);
  }
  port = ntohs(bound.sin6_port);
  return socket;
}

// Binds each of the name's addresses that this machine has. As in gRPC, both "0.0.0.0" and "[::]"
// mean every address of both families.
absl::StatusOr<BoundPort> Bind(const char* flag, const std::string& address) {
  const size_t colon = address.rfind(':');
  const bool everywhere = address.starts_with("0.0.0.0:") || address.starts_with("[::]:");
  std::vector<std::string> attempts = {address};
  if (everywhere) attempts = {"[::]" + address.substr(colon), "0.0.0.0" + address.substr(colon)};
  BoundPort bound;
  for (const std::string& attempt : attempts) {
    ASSIGN_OR_RETURN(const AddressList addresses, ResolveListenAddress(flag, attempt));
    bound.number = ntohs(reinterpret_cast<const sockaddr_in*>(addresses->ai_addr)->sin_port);
    std::set<std::string> seen;
    for (const addrinfo* entry = addresses.get(); entry != nullptr; entry = entry->ai_next) {
      // /etc/hosts may list an address twice.
      if (!seen.emplace(reinterpret_cast<const char*>(entry->ai_addr), entry->ai_addrlen).second)
        continue;
      FileDescriptor socket = BindOne(entry->ai_addr, entry->ai_addrlen, bound.number);
      if (socket.get() >= 0) {
        bound.sockets.push_back(std::move(socket));
      } else if (errno == EADDRINUSE) {
        return absl::UnavailableError(absl::StrCat(
            address, " is already in use; stop the program that has it, or choose another ", flag));
      }
    }
    if (!bound.sockets.empty()) return bound;
  }
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot listen on ", flag, " ", address));
}

absl::Status CheckExposure(const ServerOptions& options) {
  const bool tls = !options.tls_cert.empty();
  if (tls == options.tls_key.empty() || (!tls && !options.tls_client_ca.empty())) {
    return Invalid("TLS needs both --tls-cert and --tls-key");
  }
  ASSIGN_OR_RETURN(const AddressList addresses, ResolveListenAddress("--listen", options.listen));
  const bool knows_callers = !options.token_file.empty() || !options.tls_client_ca.empty();
  if (IsLoopback(addresses) || (tls && knows_callers) || options.insecure) return absl::OkStatus();
  return Invalid("--listen ", options.listen,
                 " is open beyond this machine. Give --tls-cert and --tls-key, with --token-file "
                 "or --tls-client-ca; or --insecure if everyone who can reach it is trusted");
}

}  // namespace

absl::StatusOr<Dispatcher::Options> PrepareListening(const ServerOptions& options) {
  RETURN_IF_ERROR(CheckExposure(options));
  ASSIGN_OR_RETURN(BoundPort port, Bind("--listen", options.listen));
  if (!options.metrics_listen.empty()) {
    // The metrics endpoint binds its own socket later, but does not say why that fails.
    RETURN_IF_ERROR(Bind("--metrics-listen", options.metrics_listen).status());
  }
  Dispatcher::Options prepared{.port = std::move(port),
                               .max_calls = static_cast<size_t>(options.max_calls),
                               .message_timeout = options.message_timeout,
                               .max_connection_age = options.max_connection_age,
                               .slow_call = options.slow_call};
  ASSIGN_OR_RETURN(prepared.tls.cert, ReadCredentialFile("--tls-cert", options.tls_cert));
  ASSIGN_OR_RETURN(prepared.tls.key, ReadCredentialFile("--tls-key", options.tls_key));
  ASSIGN_OR_RETURN(prepared.tls.client_ca,
                   ReadCredentialFile("--tls-client-ca", options.tls_client_ca));
  if (!options.token_file.empty()) {
    ASSIGN_OR_RETURN(const std::string tokens,
                     ReadCredentialFile("--token-file", options.token_file));
    ASSIGN_OR_RETURN(prepared.authenticator, Authenticator::Parse(tokens));
  }
  return prepared;
}

}  // namespace clserve
