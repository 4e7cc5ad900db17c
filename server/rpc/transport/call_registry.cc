#include "server/rpc/transport/call_registry.h"

#include <algorithm>

#include "server/base/refusal.h"

namespace clserve {
namespace {

// The limit for each kind of call other than kWork.
constexpr size_t kMaxLightCalls = 1024;
// Their messages are tiny, so one that takes this long is not coming.
constexpr std::chrono::milliseconds kLongestLightMessage(100);
// gRPC ignores a failure to start one of its own threads, and the work that it gives that thread
// is never done. Rounds are counted, not seconds, so that a suspended server is not taken for that.
constexpr int kMostStuckRounds = 40;

}  // namespace

absl::Status CallRegistry::Add(GrpcCall& call, CallKind kind) {
  // Under the lock, so that a drain that sees no call will never see another.
  const MutexLock lock(mutex_);
  if (!IsHealth(kind)) RETURN_IF_ERROR(health_.CheckServing());
  Calls& calls = CallsOf(kind);
  if (kind != CallKind::kWork) {
    // At the limit, a call takes the place of one that is stalled.
    const auto cancel = [](const auto& other) {
      return other.first->CancelIfStalled(kLongestLightMessage);
    };
    if (calls.size() >= kMaxLightCalls && std::none_of(calls.begin(), calls.end(), cancel)) {
      return Busy("the server is at its limit of ", kMaxLightCalls, " calls of this kind");
    }
    calls.try_emplace(&call);
    return absl::OkStatus();
  }

  if (calls.size() >= max_calls_)
    return Busy("the server is at its limit of ", max_calls_, " calls");
  Budget& share = call.permissions().account->calls;
  std::optional<Budget::Lease> place = share.TryReserve(1);
  if (!place)
    return Busy("this token is at its share of ", share.limit(), " calls (--token-share)");
  calls.emplace(&call, *std::move(place));
  pollers_.CountCalls(calls.size());
  return absl::OkStatus();
}

void CallRegistry::Remove(GrpcCall& call, CallKind kind) {
  const MutexLock lock(mutex_);
  Calls& calls = CallsOf(kind);
  calls.erase(&call);
  if (!stuck_rounds_.empty()) stuck_rounds_.erase(&call);
  if (kind != CallKind::kWork) return;
  pollers_.CountCalls(calls.size());
  if (calls.empty()) emptied_.notify_all();
}

size_t CallRegistry::size() const {
  const MutexLock lock(mutex_);
  return calls_[static_cast<int>(CallKind::kWork)].size();
}

void CallRegistry::WaitUntilEmpty(Duration timeout) {
  const auto deadline = Clock::now() + timeout;
  MutexLock lock(mutex_);
  while (!CallsOf(CallKind::kWork).empty() && lock.WaitUntil(emptied_, deadline)) {
  }
}

absl::Status CallRegistry::CancelStalled(Duration timeout) {
  const MutexLock lock(mutex_);
  for (const Calls& calls : calls_) {
    for (const auto& [call, place] : calls) {
      call->CancelIfStalled(timeout);
      if (call->OutlivesConnection() && ++stuck_rounds_[call] > kMostStuckRounds) {
        return absl::InternalError(
            "gRPC no longer completes some calls; is the process at its limit of threads?");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace clserve
