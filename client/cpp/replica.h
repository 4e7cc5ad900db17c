// The servers behind a target, for calls that must reach one in particular.
//
// Handles and shared memory belong to one server, while gRPC spreads calls over all of a target's
// addresses. "The balancer" below is that spreading, or a proxy that does the same. The client asks
// GetServerInfo through it to learn which replica it picks, and then connects to that one directly.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "client/cpp/connection.h"
#include "client/cpp/region_pool.h"
#include "common/mutex.h"

namespace clserve::client_internal {

// The id in a handle or a region, "@ID:RANDOM". Empty for any other text.
std::string ServerIdOf(const std::string& handle);

absl::StatusOr<ServerInfo> AskServerInfo(const Connection& connection, Deadline deadline,
                                         std::string* peer = nullptr);

// One server process. After a restart a server has a new id, and is another replica. Thread-safe.
class Replica {
 public:
  // What the server offers for large transfers.
  struct Capabilities {
    size_t max_message_bytes = 0;
    std::shared_ptr<RegionPool> regions;
  };

  Replica(Connection balanced, std::string id, std::string address)
      : balanced_(std::move(balanced)), id_(std::move(id)), address_(std::move(address)) {}

  const std::string& id() const { return id_; }
  const std::string& address() const { return address_; }
  // A connection that bypasses the balancer. Each stripe has its own.
  const Connection& connection(size_t stripe = 0);

  // FAILED_PRECONDITION if another server answers at the address.
  absl::Status Confirm(Deadline deadline);
  // Asks the server the first time, unless Learn has been told its answer.
  absl::StatusOr<Capabilities> GetCapabilities(Deadline deadline);
  void Learn(const ServerInfo& info);
  // Whether it has given this client shared memory.
  bool is_local();
  // Whether it was asked for shared memory lately, and could not be reached for that.
  bool is_out_of_reach();

 private:
  const Connection balanced_;
  const std::string id_;
  const std::string address_;

  Mutex mutex_;
  std::deque<Connection> connections_ ABSL_GUARDED_BY(mutex_);
  std::optional<Capabilities> capabilities_ ABSL_GUARDED_BY(mutex_);
};

// The replicas that have answered this client. Thread-safe.
class Replicas {
 public:
  explicit Replicas(Connection balanced) : balanced_(std::move(balanced)) {}

  // The replica that the balancer chooses. A recent choice may be reused. A call that
  // `fits_a_message` needs a replica only for its shared memory. If the last pick had none within
  // reach, the call will go through the balancer anyway, so none is asked.
  absl::StatusOr<std::shared_ptr<Replica>> Pick(Deadline deadline, bool fits_a_message = false);

  // The replica that gets all the caller's handles and shared memory, so that one call can use any.
  absl::StatusOr<std::shared_ptr<Replica>> Home(Deadline deadline);
  // Makes Pick ask anew after a failed try, and Home too if the try relied on the home.
  void NoteFailure(const Replica* relied_on);

  // Null if it has not answered this client.
  std::shared_ptr<Replica> Find(const std::string& id);
  // Like Find, but asks the balancer repeatedly until it turns up. Null if it never does.
  absl::StatusOr<std::shared_ptr<Replica>> Discover(const std::string& id, Deadline deadline);
  // Returns the replica that has just answered from `address`, and adds it if it is new.
  std::shared_ptr<Replica> Register(const std::string& id, const std::string& address);

 private:
  using Clock = std::chrono::steady_clock;
  struct Known {
    std::shared_ptr<Replica> replica;
    Clock::time_point last_met;
  };

  absl::StatusOr<std::shared_ptr<Replica>> AskBalancer(Deadline deadline);

  const Connection balanced_;

  // A Replica's mutex may be taken while this is held, and never the reverse.
  Mutex mutex_;
  std::map<std::string, Known> known_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Replica> home_ ABSL_GUARDED_BY(mutex_);
  bool home_in_doubt_ ABSL_GUARDED_BY(mutex_) = false;
  std::shared_ptr<Replica> last_pick_ ABSL_GUARDED_BY(mutex_);
  bool last_pick_in_doubt_ ABSL_GUARDED_BY(mutex_) = false;
  Clock::time_point reuse_pick_until_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point several_until_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve::client_internal
