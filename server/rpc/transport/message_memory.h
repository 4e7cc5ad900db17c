#pragma once

#include <deque>

#include "common/mutex.h"
#include "server/base/account.h"
#include "server/base/clock.h"
#include "server/base/task.h"

namespace clserve {

// The memory of messages in flight. gRPC buffers a whole message once it is asked for, so memory
// is reserved first. Thread-safe.
//
// A message of known size draws on one budget, or is refused at once. One of unknown size waits for
// one of a few permits, each worth the largest message, and moves to that budget once it is read.
// ReadMonitor takes either back from a message that is slow to arrive.
class MessageMemory {
 public:
  // Reservations up to this size are not counted, so that large calls cannot starve small ones. The
  // limit on the number of calls bounds their total.
  static constexpr size_t kUncountedBytes = 128 * kKiB;

  // The right to read one message of unknown size. When destroyed, it passes to a waiting call.
  using Permit = std::unique_ptr<MessageMemory, void (*)(MessageMemory*)>;
  static Permit NoPermit() { return {nullptr, nullptr}; }

  // Bytes of the budget, which also count against a caller's account.
  struct Reservation {
    size_t bytes() const { return of_budget.bytes(); }
    void ShrinkTo(size_t bytes);

    Budget::Lease of_budget;
    Budget::Lease of_account;
  };

  MessageMemory(size_t max_message_bytes, size_t budget_bytes, size_t permits, ThreadPool& pool)
      : max_message_bytes_(max_message_bytes),
        budget_("the memory for messages", budget_bytes),
        permits_(permits),
        pool_(pool) {}

  size_t max_message_bytes() const { return max_message_bytes_; }
  const Budget& budget() const { return budget_; }
  // These two count the permits as well as the budget.
  size_t limit_bytes() const { return budget_.limit() + permits_ * max_message_bytes_; }
  size_t reserved_bytes() const;
  // The flow-control window: what a client may send before the server asks for it.
  size_t window_bytes() const;

  // RESOURCE_EXHAUSTED for a message over the limit. `what` is "the request" or "the reply".
  absl::Status CheckSize(absl::string_view what, size_t message_bytes) const;
  // The error of CheckSize, with a message that starts with `finding`.
  absl::Status TooLarge(absl::string_view finding) const;
  // UNAVAILABLE if the memory is taken now. `held_bytes` is what the same call holds besides: a
  // call that is its account's only one may exceed the account's limit.
  absl::StatusOr<Reservation> Reserve(size_t bytes, Account& account, size_t held_bytes = 0);

  // UNAVAILABLE if too many wait, or for too long.
  Task<absl::StatusOr<Permit>> AwaitPermit(const Account& account);
  bool has_waiters() const;
  void RefuseLongWaits();

 private:
  struct Waiter {
    Signal<bool>* granted;
    const Account* account;
    Clock::time_point since;
  };

  // False if the call must await `granted`.
  bool TakePermitOrQueue(Signal<bool>& granted, const Account& account);
  void PassPermit();
  void Wake(const Waiter& waiter, bool granted);

  const size_t max_message_bytes_;
  Budget budget_;
  const size_t permits_;
  ThreadPool& pool_;
  mutable Mutex mutex_;
  size_t permits_taken_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
  bool newest_is_next_ ABSL_GUARDED_BY(mutex_) = false;
  const Account* last_served_ ABSL_GUARDED_BY(mutex_) = nullptr;
};

}  // namespace clserve
