// The servers behind a target, for calls that must reach one in particular.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "client/cpp/connection.h"
#include "client/cpp/region_pool.h"

namespace clserve::client_internal {

// The id in a handle or a region, "@ID:RANDOM". Empty for any other text.
std::string ServerIdOf(const std::string& handle);

absl::StatusOr<ServerInfo> AskServerInfo(const Connection& connection, Deadline deadline,
                                         std::string* peer = nullptr);

// One run of one server. Thread-safe.
class Replica {
 public:
  // What the server offers for large transfers.
  struct Facilities {
    size_t max_message_bytes = 0;
    std::shared_ptr<RegionPool> regions;
  };

  Replica(Connection balanced, std::string id, std::string address)
      : balanced_(std::move(balanced)), id_(std::move(id)), address_(std::move(address)) {}

  const std::string& id() const { return id_; }
  const std::string& address() const { return address_; }
  // Direct, and a different one for each stripe.
  const Connection& connection(size_t stripe = 0);

  // FAILED_PRECONDITION if another server answers at the address.
  absl::Status Confirm(Deadline deadline);
  // Asks the server the first time, unless Learn has been told its answer.
  absl::StatusOr<Facilities> GetFacilities(Deadline deadline);
  void Learn(const ServerInfo& info);
  // Whether it has given this client shared memory.
  bool is_local();
  // Whether it was asked for shared memory lately, and could not be reached for that.
  bool is_distant();

 private:
  const Connection balanced_;
  const std::string id_;
  const std::string address_;

  std::mutex mutex_;
  std::deque<Connection> connections_;
  std::optional<Facilities> facilities_;
};

// The replicas that a client has met. Thread-safe.
class Replicas {
 public:
  explicit Replicas(Connection balanced) : balanced_(std::move(balanced)) {}

  // The one that the balancer chooses. A call that `fits_a_message` goes through the balancer
  // unless it finds shared memory, so for such a call a distant last pick is as good as a new one.
  absl::StatusOr<std::shared_ptr<Replica>> Pick(Deadline deadline, bool fits_a_message = false);

  // The one that holds all the caller's handles and shared memory, so that any can meet in a call.
  absl::StatusOr<std::shared_ptr<Replica>> Home(Deadline deadline);
  // After a failed try, which may have relied on a replica, makes Pick and Home ask anew.
  void Doubt(const Replica* relied_on);

  // Null if it has not been met.
  std::shared_ptr<Replica> Find(const std::string& id);
  // Also looks among those not yet met.
  absl::StatusOr<std::shared_ptr<Replica>> Search(const std::string& id, Deadline deadline);
  // The one with this id, which has just answered from `address`.
  std::shared_ptr<Replica> Meet(const std::string& id, const std::string& address);

 private:
  using Clock = std::chrono::steady_clock;
  struct Known {
    std::shared_ptr<Replica> replica;
    Clock::time_point last_met;
  };

  absl::StatusOr<std::shared_ptr<Replica>> AskBalancer(Deadline deadline);

  const Connection balanced_;

  std::mutex mutex_;
  std::map<std::string, Known> known_;
  std::shared_ptr<Replica> home_;
  bool home_in_doubt_ = false;
  std::shared_ptr<Replica> last_pick_;
  bool last_pick_in_doubt_ = false;
  Clock::time_point reuse_pick_until_;
  Clock::time_point several_until_;
};

}  // namespace clserve::client_internal
