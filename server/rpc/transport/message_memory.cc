#include "server/rpc/transport/message_memory.h"

#include <algorithm>

#include "server/base/refusal.h"

namespace clserve {
namespace {

// Each waiting call holds up to a flow-control window of unread bytes.
constexpr size_t kMaxWaiters = 256;
constexpr std::chrono::seconds kLongestWait(5);

absl::Status MessageMemoryBusy() { return Busy("the server's memory for messages is in use"); }

}  // namespace

void MessageMemory::Reservation::ShrinkTo(size_t bytes) {
  if (bytes <= kUncountedBytes) bytes = 0;
  of_budget.ShrinkTo(bytes);
  of_account.ShrinkTo(bytes);
}

size_t MessageMemory::window_bytes() const {
  // Up to 4 MiB, a wider window makes streams faster. Waiting calls hold a quarter of the budget at
  // most.
  return std::clamp(budget_.limit() / 4 / kMaxWaiters, 64 * kKiB, 4 * kMiB);
}

size_t MessageMemory::reserved_bytes() const {
  const MutexLock lock(mutex_);
  return budget_.used() + permits_taken_ * max_message_bytes_;
}

absl::Status MessageMemory::CheckSize(absl::string_view what, size_t message_bytes) const {
  if (message_bytes <= max_message_bytes_) return absl::OkStatus();
  return TooLarge(absl::StrCat(what, " takes ", FormatBytes(message_bytes)));
}

absl::Status MessageMemory::TooLarge(absl::string_view finding) const {
  return absl::ResourceExhaustedError(
      absl::StrCat(finding, " and a message may have ", FormatBytes(max_message_bytes_),
                   "; move large tensors with Upload, `keep` and Download, or in shared memory"));
}

absl::StatusOr<MessageMemory::Reservation> MessageMemory::Reserve(size_t bytes, Account& account,
                                                                  size_t held_bytes) {
  if (bytes <= kUncountedBytes) return Reservation();
  absl::StatusOr<Budget::Lease> of_budget = budget_.Reserve(bytes);
  if (!of_budget.ok()) return bytes > budget_.limit() ? of_budget.status() : MessageMemoryBusy();
  const size_t share = account.message_bytes.limit();
  std::optional<Budget::Lease> of_account =
      account.message_bytes.TryReserve(std::min(bytes, share - std::min(held_bytes, share)));
  if (!of_account) {
    return Busy("this token's share of the memory for messages is in use (--token-share)");
  }
  return Reservation{*std::move(of_budget), *std::move(of_account)};
}

Task<absl::StatusOr<MessageMemory::Permit>> MessageMemory::AwaitPermit(const Account& account) {
  Signal<bool> granted;
  if (!TakePermitOrQueue(granted, account)) {
    const bool has_permit = co_await granted;
    if (!has_permit) co_return MessageMemoryBusy();
  }
  co_return Permit(this, [](MessageMemory* memory) { memory->PassPermit(); });
}

bool MessageMemory::TakePermitOrQueue(Signal<bool>& granted, const Account& account) {
  const MutexLock lock(mutex_);
  if (permits_taken_ < permits_) {
    ++permits_taken_;
    return true;
  }
  if (waiters_.size() >= kMaxWaiters) {
    // An account that has filled the queue cannot keep the others out of it.
    if (waiters_.front().account == &account) {
      granted.Set(false);
      return false;
    }
    Wake(waiters_.front(), false);
    waiters_.pop_front();
  }
  waiters_.push_back({&granted, &account, Clock::now()});
  return false;
}

bool MessageMemory::has_waiters() const {
  const MutexLock lock(mutex_);
  return !waiters_.empty();
}

void MessageMemory::PassPermit() {
  const MutexLock lock(mutex_);
  if (waiters_.empty()) {
    --permits_taken_;
    return;
  }
  // Accounts alternate. Within one, serving the newest and the oldest alternately lets a small call
  // past a crowd of large ones, and starves nobody.
  auto next =
      std::find_if(waiters_.begin(), waiters_.end(),
                   [last = last_served_](const Waiter& waiter) { return waiter.account != last; });
  if (next == waiters_.end()) {
    newest_is_next_ = !newest_is_next_;
    next = newest_is_next_ ? waiters_.end() - 1 : waiters_.begin();
  }
  last_served_ = next->account;
  Wake(*next, true);
  waiters_.erase(next);
}

void MessageMemory::RefuseLongWaits() {
  const MutexLock lock(mutex_);
  while (!waiters_.empty() && Clock::now() - waiters_.front().since > kLongestWait) {
    Wake(waiters_.front(), false);
    waiters_.pop_front();
  }
}

void MessageMemory::Wake(const Waiter& waiter, bool granted) {
  pool_.Post([signal = waiter.granted, granted] { signal->Set(granted); });
}

}  // namespace clserve
