#include "server/shm/region_socket.h"

#include <grp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>

#include "absl/strings/numbers.h"
#include "server/base/exceptions.h"

namespace clserve {
namespace {

constexpr size_t kMaxRegionConnections = 4096;
constexpr size_t kMaxRequestLine = 24;

// Lines are far shorter than a socket's buffer, so this never waits. If it fails the client has
// gone, which the next poll reports.
void SendLine(int socket, std::string line, int attached_file = -1) {
  line += '\n';
  iovec text{line.data(), line.size()};
  msghdr message{.msg_iov = &text, .msg_iovlen = 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  if (attached_file >= 0) {
    message.msg_control = control;
    message.msg_controllen = sizeof(control);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &attached_file, sizeof(int));
  }
  sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

absl::StatusOr<FileDescriptor> BindUnixSocket(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path)) {
    return Invalid("--shm-socket ", path, " is longer than ", sizeof(address.sun_path) - 1,
                   " characters");
  }
  path.copy(address.sun_path, path.size());
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  const auto new_socket = [] {
    return FileDescriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  };
  // A socket that refuses connections was left by a server that died.
  if (struct stat file = {}; lstat(path.c_str(), &file) == 0 && S_ISSOCK(file.st_mode)) {
    const FileDescriptor probe = new_socket();
    if (connect(probe.get(), generic, sizeof(address)) != 0 && errno == ECONNREFUSED) {
      unlink(path.c_str());
    }
  }
  FileDescriptor listener = new_socket();
  if (bind(listener.get(), generic, sizeof(address)) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot listen on --shm-socket ", path));
  }
  return listener;
}

absl::Status RestrictSocket(const std::string& path, const std::string& group_name) {
  if (!group_name.empty()) {
    gid_t id = 0;
    if (const group* named = getgrnam(group_name.c_str())) {
      id = named->gr_gid;
    } else if (!absl::SimpleAtoi(group_name, &id)) {
      return Invalid("--shm-group ", group_name, " is neither a group's name nor a number");
    }
    if (chown(path.c_str(), -1, id) != 0) {
      return absl::ErrnoToStatus(errno, absl::StrCat("cannot give ", path, " to ", group_name));
    }
  }
  if (chmod(path.c_str(), group_name.empty() ? 0600 : 0660) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot restrict ", path));
  }
  return absl::OkStatus();
}

}  // namespace

class RegionSocket::Connection {
 public:
  enum class Event { kNothingYet, kRequest, kEnd };

  Connection(FileDescriptor socket, RegionTable& regions)
      : socket_(std::move(socket)), regions_(regions) {}
  ~Connection() { regions_.Remove(region_); }

  int socket() const { return socket_.get(); }

  // Reads what has arrived. Anything after the request ends the connection.
  Event Receive() {
    char received[kMaxRequestLine];
    const ssize_t count = recv(socket(), received, sizeof(received), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return Event::kNothingYet;
    if (count <= 0 || request_.ends_with('\n') || request_.size() + count > kMaxRequestLine) {
      return Event::kEnd;
    }
    request_.append(received, count);
    return request_.ends_with('\n') ? Event::kRequest : Event::kNothingYet;
  }

  void Answer() {
    absl::StatusOr<RegionTable::Created> created =
        Invalid("send the size in decimal and a newline");
    if (size_t bytes = 0; absl::SimpleAtoi(request_, &bytes)) {
      created = CatchExceptions([&] { return regions_.Create(bytes); });
    }
    if (!created.ok()) {
      SendLine(socket(), absl::StrCat("error ", created.status().message()));
      shutdown(socket(), SHUT_RDWR);
      return;
    }
    region_ = created->id;
    SendLine(socket(), "ok " + region_, created->file.get());
  }

 private:
  const FileDescriptor socket_;
  RegionTable& regions_;
  std::string request_;
  std::string region_;
};

absl::StatusOr<std::unique_ptr<RegionSocket>> RegionSocket::Listen(const std::string& path,
                                                                   const std::string& group,
                                                                   const std::string& server_id,
                                                                   RegionTable& regions) {
  ASSIGN_OR_RETURN(FileDescriptor listener, BindUnixSocket(path));
  std::unique_ptr<RegionSocket> socket(
      new RegionSocket(path, std::move(listener), server_id, regions));
  // Nobody can connect before `listen`, so the moment before this is safe.
  RETURN_IF_ERROR(RestrictSocket(path, group));
  if (listen(socket->listener_.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot listen on ", path));
  }
  socket->thread_ = std::jthread(&RegionSocket::Serve, socket.get());
  return socket;
}

RegionSocket::RegionSocket(std::string path, FileDescriptor listener, const std::string& server_id,
                           RegionTable& regions)
    : path_(std::move(path)),
      listener_(std::move(listener)),
      greeting_("clserve " + server_id),
      regions_(regions) {}

RegionSocket::~RegionSocket() {
  unlink(path_.c_str());
  // Serve sees this as a hang-up.
  shutdown(listener_.get(), SHUT_RDWR);
}

void RegionSocket::Serve() {
  std::vector<std::shared_ptr<Connection>> connections;
  std::vector<pollfd> watched;
  while (true) {
    watched.clear();
    for (const auto& connection : connections) watched.push_back({connection->socket(), POLLIN});
    watched.push_back({listener_.get(), POLLIN});
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    if ((watched.back().revents & POLLHUP) != 0) return;

    for (size_t i = 0; i < connections.size(); ++i) {
      if (watched[i].revents == 0) continue;
      const Connection::Event event = connections[i]->Receive();
      if (event == Connection::Event::kRequest) {
        slow_work_.Post([connection = connections[i]] { connection->Answer(); });
      } else if (event == Connection::Event::kEnd) {
        slow_work_.Post([freed_there = std::move(connections[i])] {});
      }
    }
    std::erase(connections, nullptr);

    if (watched.back().revents == 0) continue;
    FileDescriptor accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (accepted.get() < 0) {
      // Out of descriptors, most likely; the connection stays ready, so do not spin on it.
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    } else if (connections.size() < kMaxRegionConnections) {
      SendLine(accepted.get(), greeting_);
      connections.push_back(std::make_shared<Connection>(std::move(accepted), regions_));
    }
  }
}

}  // namespace clserve
