#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "client/cpp/replica.h"
#include "common/mutex.h"

namespace clserve {
namespace client_internal {

// Renews and releases handles on a thread of its own, so that no caller waits for either.
// Thread-safe.
class LeaseKeeper {
 public:
  // Sends the releases that are left.
  ~LeaseKeeper();

  void Hold(const std::string& handle, std::shared_ptr<Replica> replica, Seconds lease);
  void Release(const std::string& handle);

  bool releasing() const { return released_ != asked_to_release_; }
  // Waits until the releases asked for so far have been tried.
  void AwaitReleases(Deadline deadline);

 private:
  using Clock = std::chrono::steady_clock;
  using Batches = std::map<std::shared_ptr<Replica>, std::vector<std::string>>;
  struct Held {
    std::shared_ptr<Replica> replica;
    Clock::duration period;
    Clock::time_point due;
  };

  Batches TakeDueRenewals() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void KeepUntilStopped();

  Mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Held> held_ ABSL_GUARDED_BY(mutex_);
  Batches to_release_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point next_renewal_ ABSL_GUARDED_BY(mutex_) = Clock::time_point::max();
  // These two change under the mutex, and `releasing` reads them without it.
  std::atomic<uint64_t> asked_to_release_ = 0;
  std::atomic<uint64_t> released_ = 0;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace client_internal

class HandleLease {
 public:
  HandleLease(std::shared_ptr<client_internal::LeaseKeeper> keeper,
              std::shared_ptr<client_internal::Replica> replica, std::string handle, Seconds lease)
      : keeper_(std::move(keeper)), handle_(std::move(handle)) {
    keeper_->Hold(handle_, std::move(replica), lease);
  }
  HandleLease(const HandleLease&) = delete;
  HandleLease& operator=(const HandleLease&) = delete;
  ~HandleLease() { keeper_->Release(handle_); }

 private:
  const std::shared_ptr<client_internal::LeaseKeeper> keeper_;
  const std::string handle_;
};

}  // namespace clserve
