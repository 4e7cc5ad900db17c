#include "server/rpc/transport/message_memory.h"

#include <algorithm>

#include "server/base/refusal.h"

namespace clserve {
namespace {

// Each waiting call holds up to a flow-control window of unread bytes.
constexpr size_t kMaxTurnWaiters = 256;
constexpr std::chrono::seconds kLongestTurnWait(5);

absl::Status MessageMemoryBusy() { return Busy("the server's memory for messages is in use"); }

}  // namespace

size_t MessageMemory::window_bytes() const {
  // Up to 4 MiB, a wider window makes streams faster. Waiting calls hold a quarter of the budget at
  // most.
  return std::clamp(known_.limit() / 4 / kMaxTurnWaiters, 64 * kKiB, 4 * kMiB);
}

size_t MessageMemory::reserved_bytes() const {
  const std::lock_guard lock(mutex_);
  return known_.used() + turns_taken_ * max_message_bytes_;
}

absl::Status MessageMemory::CheckSize(absl::string_view what, size_t message_bytes) const {
  if (message_bytes <= max_message_bytes_) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat(what, " takes ", FormatBytes(message_bytes), " and a message may have ",
                   FormatBytes(max_message_bytes_),
                   "; move large tensors with Upload, `keep` and Download, or in shared memory"));
}

absl::StatusOr<Budget::Lease> MessageMemory::Reserve(size_t bytes) {
  if (bytes <= kUncountedBytes) return Budget::Lease();
  absl::StatusOr<Budget::Lease> lease = known_.Reserve(bytes);
  if (lease.ok() || bytes > known_.limit()) return lease;
  return MessageMemoryBusy();
}

Task<absl::StatusOr<MessageMemory::Turn>> MessageMemory::AwaitTurn() {
  Signal<bool> granted;
  {
    const std::lock_guard lock(mutex_);
    if (turns_taken_ < turns_) {
      ++turns_taken_;
      granted.Set(true);
    } else if (waiters_.size() < kMaxTurnWaiters) {
      waiters_.push_back({&granted, Clock::now()});
    } else {
      granted.Set(false);
    }
  }
  const bool has_turn = co_await granted;
  if (!has_turn) co_return MessageMemoryBusy();
  co_return Turn(this, [](MessageMemory* memory) { memory->PassTurn(); });
}

void MessageMemory::PassTurn() {
  const std::lock_guard lock(mutex_);
  if (waiters_.empty()) {
    --turns_taken_;
    return;
  }
  // Serving both ends in turn lets a small call past a crowd of large ones, and starves nobody.
  newest_is_next_ = !newest_is_next_;
  const auto next = newest_is_next_ ? waiters_.end() - 1 : waiters_.begin();
  Wake(*next, true);
  waiters_.erase(next);
}

void MessageMemory::RefuseLongWaits() {
  const std::lock_guard lock(mutex_);
  while (!waiters_.empty() && Clock::now() - waiters_.front().since > kLongestTurnWait) {
    Wake(waiters_.front(), false);
    waiters_.pop_front();
  }
}

void MessageMemory::Wake(const Waiter& waiter, bool granted) {
  pool_.Post([signal = waiter.granted, granted] { signal->Set(granted); });
}

}  // namespace clserve
