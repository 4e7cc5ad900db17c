#include "client/cpp/region.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstring>
#include <limits>

#include "absl/strings/strip.h"
#include "client/cpp/policy.h"
#include "common/bytes.h"
#include "common/status_macros.h"

namespace clserve::client_internal {
namespace {

constexpr size_t kMaxLineBytes = 4096;

absl::Status WaitForInput(int socket, Deadline deadline) {
  pollfd input{.fd = socket, .events = POLLIN};
  while (true) {
    const int64_t left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now()).count();
    if (left <= 0) return absl::DeadlineExceededError("no answer came in time");
    if (poll(&input, 1, std::min<int64_t>(left, std::numeric_limits<int>::max())) > 0) {
      return absl::OkStatus();
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Region>> Region::Create(const std::string& socket_path,
                                                       const std::string& server_id, size_t size,
                                                       Deadline deadline) {
  std::unique_ptr<Region> region(new Region);
  const absl::Status reached =
      region->Connect(socket_path, server_id, std::min(deadline, DeadlineAfter(kGreetingTimeout)));
  if (!reached.ok() && Deadline::clock::now() >= deadline) {
    return absl::DeadlineExceededError("the deadline passed while asking for shared memory");
  }
  if (!reached.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat("shared memory needs the server's host and its user or group; its socket '",
                     socket_path, "' gave: ", reached.message()));
  }
  const Deadline made_by =
      DeadlineAfter(kRegionTimeout + std::chrono::seconds(size / kRegionBytesPerSecond));
  if (absl::Status mapped = region->Map(size, std::min(deadline, made_by)); !mapped.ok()) {
    // It is the server that has stopped answering, unless the caller's own time is up.
    if (absl::IsDeadlineExceeded(mapped) && made_by < deadline) {
      mapped = absl::UnavailableError(mapped.message());
    }
    return absl::Status(mapped.code(), absl::StrCat("cannot get ", FormatBytes(size),
                                                    " of shared memory: ", mapped.message()));
  }
  return region;
}

Region::~Region() {
  if (data_ != nullptr) munmap(data_, size_);
}

absl::Status Region::Connect(const std::string& socket_path, const std::string& server_id,
                             Deadline deadline) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (socket_path.empty() || socket_path.size() >= sizeof(address.sun_path)) {
    return absl::UnavailableError("not a socket's path");
  }
  socket_path.copy(address.sun_path, socket_path.size());
  socket_ = FileDescriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket_.get() < 0 ||
      connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return absl::UnavailableError(std::strerror(errno));
  }
  ASSIGN_OR_RETURN(const std::string greeting, ReadLine(deadline));
  if (greeting != "clserve " + server_id) return absl::UnavailableError("another server");
  return absl::OkStatus();
}

absl::Status Region::Map(size_t size, Deadline deadline) {
  const std::string request = absl::StrCat(size, "\n");
  if (send(socket_.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) {
    return absl::UnavailableError(std::strerror(errno));
  }
  ASSIGN_OR_RETURN(const std::string line, ReadLine(deadline));
  absl::string_view answer = line;
  if (!absl::ConsumePrefix(&answer, "ok ")) {
    return absl::ResourceExhaustedError(absl::StripPrefix(answer, "error "));
  }
  struct stat file {};
  if (fstat(memfd_.get(), &file) != 0 || static_cast<size_t>(file.st_size) < size) {
    return absl::ResourceExhaustedError("no memory of that size came with the answer");
  }
  void* data =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memfd_.get(), 0);
  if (data == MAP_FAILED) return absl::ResourceExhaustedError(std::strerror(errno));
  memfd_ = FileDescriptor();
  id_ = std::string(answer);
  data_ = static_cast<std::byte*>(data);
  size_ = size;
  return absl::OkStatus();
}

// The server says one line and waits, so nothing follows the line's end.
absl::StatusOr<std::string> Region::ReadLine(Deadline deadline) {
  std::string line;
  while (!line.ends_with('\n')) {
    if (line.size() > kMaxLineBytes) return absl::UnavailableError("an overlong line");
    RETURN_IF_ERROR(WaitForInput(socket_.get(), deadline));
    char text[256];
    iovec part{text, sizeof(text)};
    // Room for exactly one descriptor; the kernel closes any more.
    alignas(cmsghdr) char control[CMSG_LEN(sizeof(int))];
    msghdr message{.msg_iov = &part, .msg_iovlen = 1};
    if (memfd_.get() < 0) {
      message.msg_control = control;
      message.msg_controllen = sizeof(control);
    }
    const ssize_t received = recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC);
    if (received <= 0) return absl::UnavailableError("the connection was closed");
    if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
        header != nullptr && header->cmsg_type == SCM_RIGHTS) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(header), sizeof(descriptor));
      memfd_ = FileDescriptor(descriptor);
    }
    line.append(text, received);
  }
  line.pop_back();
  return line;
}

}  // namespace clserve::client_internal
