#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "common/mutex.h"
#include "server/opencl/memory_need.h"

namespace clserve {

// The memory that a device has promised to its running jobs. A reservation allocates nothing: idle
// values and indexes use the room until a job's allocation evicts them. Thread-safe.
class Reservations {
 public:
  // The bytes of the live buffers that one job has allocated. Buffers may outlive the job.
  using Account = std::shared_ptr<std::atomic<size_t>>;

  // One job's promise, which ends when this is destroyed.
  class Reservation {
   public:
    explicit Reservation(Reservations& all) : all_(all) {}
    Reservation(const Reservation&) = delete;
    ~Reservation();

    MemoryNeed need() const;
    // Only the job's own thread may call this.
    const Account& account() const { return account_; }
    // Whether the need is so near the budget that buffers must not be rounded up.
    bool fills_device() const { return fills_device_; }
    // How far an allocation of `bytes` would take the job beyond its need.
    size_t Excess(size_t bytes) const;

    // These enlarge the need as MemoryNeed's methods of the same names do. They change nothing and
    // return false if that would take the sum of the device's reservations above `limit`.
    bool TryAdd(const MemoryNeed& more, size_t limit);
    bool TryCover(const MemoryNeed& other, size_t limit);
    // Undoes every TryAdd, and stops counting the buffers allocated so far as the job's.
    void ReturnToPlan();

   private:
    friend class Reservations;
    bool TryGrowLocked(void (MemoryNeed::*grow)(const MemoryNeed&), const MemoryNeed& other,
                       size_t limit) ABSL_EXCLUSIVE_LOCKS_REQUIRED(all_.mutex_);

    Reservations& all_;
    bool fills_device_ = false;
    // Guarded by `all_.mutex_`, which the lock analysis cannot follow through `held_`.
    MemoryNeed need_;
    // The need before the first TryAdd, if there has been one.
    std::optional<MemoryNeed> planned_;
    Account account_ = std::make_shared<std::atomic<size_t>>(0);
  };

  explicit Reservations(size_t budget_bytes) : budget_bytes_(budget_bytes) {}

  // The most that several jobs may reserve together, which leaves room for the pool's rounding.
  size_t limit() const { return budget_bytes_ / 17 * 16; }

  // Null if `need` does not fit beside the other reservations. It always fits where there are none.
  std::unique_ptr<Reservation> TryReserve(const MemoryNeed& need);

  size_t count() const;
  // The sum of all reservations.
  MemoryNeed Total() const;
  // The budget less that sum.
  size_t UnreservedBytes() const;
  // What jobs have reserved for themselves and not yet allocated.
  size_t UnspentBytes() const;

 private:
  MemoryNeed TotalLocked() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t budget_bytes_;
  mutable Mutex mutex_;
  std::vector<const Reservation*> held_ ABSL_GUARDED_BY(mutex_);
};

using Reservation = Reservations::Reservation;

}  // namespace clserve
