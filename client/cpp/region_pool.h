#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "client/cpp/region.h"
#include "common/bytes.h"
#include "common/mutex.h"

namespace clserve::client_internal {

// Where some bytes lie in shared memory.
struct SharedLocation {
  std::string region;
  size_t offset = 0;
};

// The regions of one server. Making one costs far more than filling it, so those that fall out of
// use wait a few seconds for another. Thread-safe. Must be owned by a shared_ptr.
class RegionPool : public std::enable_shared_from_this<RegionPool> {
 public:
  RegionPool(std::string socket_path, std::string server_id)
      : socket_path_(std::move(socket_path)), server_id_(std::move(server_id)) {}
  ~RegionPool();

  // Uninitialised. The memory may outlive the pool and the server. Fails as Region::Create does.
  absl::StatusOr<Bytes> Allocate(size_t size, Deadline deadline);

  // Empty unless `bytes` came from a pool.
  static std::optional<SharedLocation> Locate(const Bytes& bytes);
  // Keeps the region of `bytes` from being used again, as the server may yet read or write it.
  static void Retire(const Bytes& bytes);

  // Whether the server has ever given a region.
  bool reached() const { return reached_; }
  // Whether the server is taken to be on another host, or frozen. If it has been reached before,
  // Allocate still asks it, for the calls that have no other way.
  bool out_of_reach();
  // How many regions are in use.
  int lent() const { return lent_; }

 private:
  using Clock = std::chrono::steady_clock;
  struct Loan;
  struct Idle {
    std::unique_ptr<Region> region;
    Clock::time_point expiry;
  };

  std::unique_ptr<Region> TakeIdle(size_t size);
  absl::StatusOr<std::unique_ptr<Region>> CreateRegion(size_t size, Deadline deadline);
  void GiveBack(std::unique_ptr<Region> region);
  void FreeExpiredUntilStopped();

  const std::string socket_path_;
  const std::string server_id_;
  std::atomic<bool> reached_ = false;
  std::atomic<int> lent_ = 0;

  Mutex mutex_;
  std::condition_variable sweeper_wanted_;
  // Oldest first.
  std::list<Idle> idle_ ABSL_GUARDED_BY(mutex_);
  // Why the socket could not be used, and until when it is not tried again.
  absl::Status out_of_reach_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point out_of_reach_until_ ABSL_GUARDED_BY(mutex_);
  bool sweeper_waits_for_regions_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread sweeper_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve::client_internal
