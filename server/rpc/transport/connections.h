#pragma once

#include <sys/socket.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "common/mutex.h"
#include "server/base/clock.h"

namespace clserve {

// What gRPC does not offer of a client's connection: how much has arrived, and a way to close it
// while a write is stuck. gRPC owns the socket and may close it at any time. Thread-safe.
class Connection {
 public:
  explicit Connection(int socket);

  // All that the socket has received. Empty if it is closed, or if the kernel does not count.
  std::optional<uint64_t> ReceivedBytes() const;
  // An upper bound on how many of those bytes calls have taken out of gRPC's buffers, or have had
  // gRPC discard.
  uint64_t consumed_bytes() const { return consumed_bytes_; }
  void Consume(size_t bytes) { consumed_bytes_ += bytes; }

  int calls() const { return calls_; }
  Clock::time_point last_use() const { return last_use_; }
  void BeginCall(Clock::time_point now);
  void EndCall() { --calls_; }

  // Fails the connection and all its calls. False if it was closed already, or cannot be just now.
  bool Close();
  // Whether Close has closed the socket, or has found it closed.
  bool closed() const { return closed_; }

 private:
  bool IsThisSocket(int descriptor) const;

  const int socket_;
  // Tells the socket from a later file that has the same descriptor.
  const ino_t inode_;
  std::atomic<bool> closed_ = false;
  std::atomic<uint64_t> consumed_bytes_ = 0;
  std::atomic<int> calls_ = 0;
  std::atomic<Clock::time_point> last_use_ = Clock::now();
};

// The connections that have been handed to gRPC. Thread-safe.
class ConnectionTable {
 public:
  void Add(int socket, const sockaddr_storage& peer);
  // `peer` is as gRPC writes it, such as "ipv4:10.0.0.7:41000". Never null: a connection that has
  // been forgotten comes back as a closed one.
  std::shared_ptr<Connection> Find(absl::string_view peer) const;

  // Closes the connection that has been without calls for longest. False if all have some.
  bool CloseIdlest();
  void CloseAll();

 private:
  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Connection>> by_peer_ ABSL_GUARDED_BY(mutex_);
  // gRPC does not say when it closes a socket, so one is forgotten when its descriptor is reused.
  absl::flat_hash_map<int, std::pair<std::string, std::shared_ptr<Connection>>> by_socket_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
