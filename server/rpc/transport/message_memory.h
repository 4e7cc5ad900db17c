#pragma once

#include <deque>
#include <mutex>

#include "server/base/budget.h"
#include "server/base/clock.h"
#include "server/base/task.h"

namespace clserve {

// The memory of messages in flight. gRPC buffers a whole message once it is asked for, so memory
// is reserved first. Thread-safe.
//
// A message of known size draws on one budget, or is refused at once. One of unknown size waits for
// one of a few turns, each worth the largest message, and moves to that budget once it is read.
class MessageMemory {
 public:
  // Needs this small are bounded by the number of calls, so large calls cannot starve small ones.
  static constexpr size_t kUncountedBytes = 128 * kKiB;

  // Passes to a waiting call when destroyed.
  using Turn = std::unique_ptr<MessageMemory, void (*)(MessageMemory*)>;

  MessageMemory(size_t max_message_bytes, size_t budget_bytes, size_t turns, ThreadPool& pool)
      : max_message_bytes_(max_message_bytes),
        known_("the memory for messages", budget_bytes),
        turns_(turns),
        pool_(pool) {}

  size_t max_message_bytes() const { return max_message_bytes_; }
  size_t limit_bytes() const { return known_.limit() + turns_ * max_message_bytes_; }
  size_t reserved_bytes() const;
  // The flow-control window: what a client may send before the server asks for it.
  size_t window_bytes() const;

  // RESOURCE_EXHAUSTED for a message over the limit. `what` is "the request" or "the reply".
  absl::Status CheckSize(absl::string_view what, size_t message_bytes) const;
  // UNAVAILABLE if the memory is taken now.
  absl::StatusOr<Budget::Lease> Reserve(size_t bytes);
  // UNAVAILABLE if too many wait, or for too long.
  Task<absl::StatusOr<Turn>> AwaitTurn();

  void RefuseLongWaits();

 private:
  struct Waiter {
    Signal<bool>* granted;
    Clock::time_point since;
  };

  void PassTurn();
  void Wake(const Waiter& waiter, bool granted);

  const size_t max_message_bytes_;
  Budget known_;
  const size_t turns_;
  ThreadPool& pool_;
  mutable std::mutex mutex_;
  size_t turns_taken_ = 0;
  std::deque<Waiter> waiters_;
  bool newest_is_next_ = false;
};

}  // namespace clserve
