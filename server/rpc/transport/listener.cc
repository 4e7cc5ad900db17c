#include "server/rpc/transport/listener.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/resource.h>

#include "server/base/log.h"

namespace clserve {
namespace {

// The kernel probes a silent connection, and drops one that has not answered within the timeout.
// That finds idle clients that vanished, which gRPC does not ping.
constexpr int kProbeAfterSeconds = 10;
constexpr int kSilenceTimeoutMs = 30'000;

void TuneSocket(int socket) {
  const auto set = [socket](int level, int name, int value) {
    setsockopt(socket, level, name, &value, sizeof(value));
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, kProbeAfterSeconds);
  set(IPPROTO_TCP, TCP_KEEPINTVL, kProbeAfterSeconds);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, kSilenceTimeoutMs);
}

// The kernel gives out the lowest free descriptor, so a high one means that few are left.
bool IsInLastEighth(int descriptor) {
  rlimit files{};
  return getrlimit(RLIMIT_NOFILE, &files) == 0 &&
         static_cast<rlim_t>(descriptor) >= files.rlim_cur - files.rlim_cur / 8;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(std::vector<FileDescriptor> sockets,
                                                          std::unique_ptr<Acceptor> acceptor,
                                                          ConnectionTable& connections) {
  for (const FileDescriptor& socket : sockets) {
    if (listen(socket.get(), SOMAXCONN) != 0) {
      return absl::ErrnoToStatus(errno, "cannot listen on the address of --listen");
    }
  }
  return std::unique_ptr<Listener>(
      new Listener(std::move(sockets), std::move(acceptor), connections));
}

Listener::Listener(std::vector<FileDescriptor> sockets, std::unique_ptr<Acceptor> acceptor,
                   ConnectionTable& connections)
    : sockets_(std::move(sockets)),
      acceptor_(std::move(acceptor)),
      connections_(connections),
      thread_([this] { Run(); }) {}

Listener::~Listener() {
  // Run sees this as a hang-up.
  for (const FileDescriptor& socket : sockets_) shutdown(socket.get(), SHUT_RDWR);
}

void Listener::Run() {
  std::vector<pollfd> watched;
  watched.reserve(sockets_.size());
  for (const FileDescriptor& socket : sockets_) watched.push_back({socket.get(), POLLIN});
  while (true) {
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    for (const pollfd& socket : watched) {
      if ((socket.revents & POLLHUP) != 0) return;
      if (socket.revents != 0) AcceptOne(socket.fd);
    }
  }
}

void Listener::AcceptOne(int listening) {
  sockaddr_storage peer{};
  socklen_t peer_size = sizeof(peer);
  int socket = accept4(listening, reinterpret_cast<sockaddr*>(&peer), &peer_size,
                       SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (socket < 0) {
    if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) MakeRoom();
    return;
  }
  while (IsInLastEighth(socket)) {
    const int moved = MakeRoom() ? fcntl(socket, F_DUPFD_CLOEXEC, 0) : -1;
    close(std::exchange(socket, moved));
    if (socket < 0) return;
  }
  TuneSocket(socket);
  connections_.Add(socket, peer);
  Acceptor::NewConnectionParameters accepted{.listener_fd = listening, .fd = socket};
  acceptor_->HandleNewConnection(&accepted);
}

bool Listener::MakeRoom() {
  if (Clock::now() >= next_warning_) {
    Log(LogLevel::kWarning, "descriptors_low",
        {{"action", "closing idle connections; raise the limit on open files"}});
    next_warning_ = Clock::now() + std::chrono::minutes(1);
  }
  const bool closed = connections_.CloseIdlest();
  // gRPC frees the descriptor a moment later. This also keeps a failing accept from spinning.
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  return closed;
}

}  // namespace clserve
