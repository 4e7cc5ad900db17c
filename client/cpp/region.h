#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/deadline.h"
#include "common/file_descriptor.h"

namespace clserve::client_internal {

// Memory that this process shares with a server. The server frees its side when this goes.
class Region {
 public:
  // Asks the server at a Unix socket for `size` bytes. FAILED_PRECONDITION if the socket does not
  // lead to `server_id`, and RESOURCE_EXHAUSTED if either side has no room.
  static absl::StatusOr<std::unique_ptr<Region>> Create(const std::string& socket_path,
                                                        const std::string& server_id, size_t size,
                                                        Deadline deadline);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  const std::string& id() const { return id_; }
  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  Region() = default;

  absl::Status Connect(const std::string& socket_path, const std::string& server_id,
                       Deadline deadline);
  absl::Status Map(size_t size, Deadline deadline);
  absl::StatusOr<std::string> ReadLine(Deadline deadline);

  FileDescriptor socket_;
  // Open only from its arrival until it is mapped.
  FileDescriptor memfd_;
  std::string id_;
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace clserve::client_internal
