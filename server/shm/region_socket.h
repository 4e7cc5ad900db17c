#pragma once

#include <memory>
#include <string>
#include <thread>

#include "server/base/thread_pool.h"
#include "server/shm/region_table.h"

namespace clserve {

// The Unix socket that hands out regions. Each connection gets one, which goes with it:
//   server: clserve SERVER_ID\n
//   client: SIZE\n
//   server: ok REGION_ID\n with the memfd attached, or error MESSAGE\n
class RegionSocket {
 public:
  // Only this user may connect, and the members of `group` if it is not empty. A socket that
  // another server is listening on is left alone.
  static absl::StatusOr<std::unique_ptr<RegionSocket>> Listen(const std::string& path,
                                                              const std::string& group,
                                                              const std::string& server_id,
                                                              RegionTable& regions);
  ~RegionSocket();

  const std::string& path() const { return path_; }

 private:
  class Connection;

  RegionSocket(std::string path, FileDescriptor listener, const std::string& server_id,
               RegionTable& regions);
  void Serve();

  const std::string path_;
  const FileDescriptor listener_;
  const std::string greeting_;
  RegionTable& regions_;
  // Making and freeing a large region takes seconds.
  ThreadPool slow_work_{4};
  std::jthread thread_;
};

}  // namespace clserve
