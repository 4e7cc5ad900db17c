#pragma once

#include <map>
#include <optional>

#include "common/mutex.h"
#include "server/base/periodic.h"
#include "server/cluster/peer.h"

namespace clserve {

// This server's view of its group: the addresses that --peers resolves to, and which of them
// answer. Views may differ, which costs only time. Thread-safe.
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

  const std::string& directory_id() const { return options_.directory_id; }
  Members members() const;
  // Starts a health check of each peer that has none under way. `queue` is as in Peer.
  void CheckPeers(grpc::CompletionQueue& queue) const;

 private:
  explicit Group(Options options) : options_(std::move(options)) {}

  // Keeps the last members if the name cannot be looked up. Blocks.
  absl::Status Resolve();

  const Options options_;
  mutable Mutex mutex_;
  Members members_ ABSL_GUARDED_BY(mutex_);
  bool lookup_fails_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<Periodic> resolver_;
};

}  // namespace clserve
