#include "server/rpc/transport/connections.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/file_descriptor.h"

namespace clserve {
namespace {

ino_t InodeOf(int descriptor) {
  struct stat file = {};
  return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

// The key of a peer is HOST:PORT, with no brackets and no IPv6 zone.
std::string PeerKey(absl::string_view host, absl::string_view port) {
  return absl::StrCat(absl::StripPrefix(host.substr(0, host.find('%')), "::ffff:"), ":", port);
}

}  // namespace

Connection::Connection(int socket) : socket_(socket), inode_(InodeOf(socket)) {}

bool Connection::IsThisSocket(int descriptor) const {
  return inode_ != 0 && InodeOf(descriptor) == inode_;
}

std::optional<uint64_t> Connection::ReceivedBytes() const {
  tcp_info info{};
  socklen_t size = sizeof(info);
  if (getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 || !IsThisSocket(socket_) ||
      info.tcpi_bytes_received == 0) {
    return std::nullopt;
  }
  return info.tcpi_bytes_received;
}

void Connection::BeginCall(Clock::time_point now) {
  ++calls_;
  last_use_ = now;
}

bool Connection::Close() {
  if (closed_) return false;
  // A copy of the descriptor cannot become another file between the check and the shutdown.
  const FileDescriptor copy(fcntl(socket_, F_DUPFD_CLOEXEC, 0));
  if (copy.get() < 0 && errno == EMFILE) return false;
  closed_ = true;
  return IsThisSocket(copy.get()) && shutdown(copy.get(), SHUT_RDWR) == 0;
}

void ConnectionTable::Add(int socket, const sockaddr_storage& peer) {
  char host[NI_MAXHOST] = {};
  char port[NI_MAXSERV] = {};
  getnameinfo(reinterpret_cast<const sockaddr*>(&peer), sizeof(peer), host, sizeof(host), port,
              sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV);
  const MutexLock lock(mutex_);
  auto& [key, connection] = by_socket_[socket];
  // The old connection's peer may have come back since, with another descriptor.
  if (const auto old = by_peer_.find(key); old != by_peer_.end() && old->second == connection) {
    by_peer_.erase(old);
  }
  key = PeerKey(host, port);
  connection = by_peer_[key] = std::make_shared<Connection>(socket);
}

std::shared_ptr<Connection> ConnectionTable::Find(absl::string_view peer) const {
  std::string ipv6_key;
  if (absl::ConsumePrefix(&peer, "ipv6:")) {
    const size_t colon = peer.rfind(':');
    ipv6_key = PeerKey(absl::StrReplaceAll(peer.substr(0, colon),
                                           {{"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}}),
                       peer.substr(colon + 1));
    peer = ipv6_key;
  }
  const MutexLock lock(mutex_);
  const auto found = by_peer_.find(absl::StripPrefix(peer, "ipv4:"));
  return found != by_peer_.end() ? found->second : std::make_shared<Connection>(-1);
}

bool ConnectionTable::CloseIdlest() {
  const MutexLock lock(mutex_);
  while (true) {
    auto idlest = by_peer_.end();
    for (auto entry = by_peer_.begin(); entry != by_peer_.end(); ++entry) {
      if (entry->second->calls() == 0 && !entry->second->closed() &&
          (idlest == by_peer_.end() || entry->second->last_use() < idlest->second->last_use())) {
        idlest = entry;
      }
    }
    if (idlest == by_peer_.end()) return false;
    if (idlest->second->Close()) return true;
    // It is still open if there was no descriptor to close it with.
    if (!idlest->second->closed()) return false;
  }
}

void ConnectionTable::CloseAll() {
  const MutexLock lock(mutex_);
  for (const auto& [socket, entry] : by_socket_) entry.second->Close();
}

}  // namespace clserve
