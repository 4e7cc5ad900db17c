#pragma once

#include <map>
#include <optional>
#include <thread>

#include "server/base/mutex.h"
#include "server/base/periodic.h"
#include "server/cluster/peer.h"

namespace clserve {

// This server's view of its group: the addresses that --peers resolves to, and which of them
// answer. Views may differ, which costs only time. Thread-safe. Calls to peers must end before it
// does.
class Group {
 public:
  struct Options {
    // A gRPC target, and this server's address in it.
    std::string peers;
    std::string advertise;
    PeerSecurity security;
    // The DirectoryId of this server's data directory, which goes with every PartRequest.
    std::string directory_id;
  };

  // The servers that --peers names, up or down, by address. This server is a null Peer.
  using Members = std::map<std::string, std::shared_ptr<Peer>>;

  // INVALID_ARGUMENT for a target or an address that is malformed. A name may be unknown as yet.
  static absl::StatusOr<std::unique_ptr<Group>> Join(Options options);
  ~Group();

  const std::string& directory_id() const { return options_.directory_id; }
  Members members() const;

 private:
  explicit Group(Options options);

  // Keeps the last members if the name cannot be looked up. Blocks.
  absl::Status Resolve();
  void CheckPeers();
  static Detached CheckHealth(std::shared_ptr<Peer> peer);

  const Options options_;
  grpc::CompletionQueue queue_;
  std::vector<std::jthread> pollers_;
  mutable Mutex mutex_;
  Members members_ ABSL_GUARDED_BY(mutex_);
  bool lookup_fails_ ABSL_GUARDED_BY(mutex_) = false;
  // These are separate threads, so that a slow DNS server delays no health check.
  std::optional<Periodic> resolver_;
  std::optional<Periodic> checker_;
};

}  // namespace clserve
