#include "client/cpp/session.h"

#include "client/cpp/policy.h"

namespace clserve::client_internal {
namespace {

constexpr size_t kMaxSignatures = 1024;

bool MissedChosenServer(const Attempt& attempt, const absl::Status& status) {
  if (!attempt.relies_on || attempt.transport == Transport::kInline) return false;
  return absl::IsFailedPrecondition(status) ||
         (absl::IsUnavailable(status) && !attempt.relies_on->connection().connected());
}

}  // namespace

absl::Status Session::RetryStatus(const CallOptions& call,
                                  const std::function<absl::Status(Attempt&)>& attempt) {
  const Deadline deadline = DeadlineAfter(call.timeout);
  const bool automatic = call.transport == Transport::kAuto;
  bool presume_proxy = automatic && Clock::now() < inline_until_.load();
  bool room_is_coming = leases_->releasing();
  size_t stripes = stripes_;
  int misses = 0;
  int retry = 0;
  int tries_elsewhere = retries_ > 0 ? kMaxTriesElsewhere : 0;
  while (true) {
    const bool found_proxy = misses == kMissesBeforeInline;
    const Transport transport = presume_proxy || found_proxy ? Transport::kInline : call.transport;
    Attempt next{*this, call, deadline, transport, stripes, misses > 0};
    absl::Status status = attempt(next);
    if (status.ok()) {
      if (found_proxy) inline_until_ = Clock::now() + kInlineTime;
      return status;
    }
    const bool not_serving = status.ErasePayload(kNotServingMark);
    const bool missed = MissedChosenServer(next, status);
    if (missed) replicas_.Missed(*next.relies_on);
    if (!next.repeatable) return status;
    if (missed) {
      if (++misses == kMissesBeforeInline && !automatic) return status;
    } else if (absl::IsResourceExhausted(status) && presume_proxy) {
      // Too large for a message, perhaps, and the proxy is only presumed.
      presume_proxy = false;
    } else if (absl::IsResourceExhausted(status) && std::exchange(room_is_coming, false)) {
      // The call may have overtaken the release of what the caller dropped before it.
      leases_->AwaitReleases(deadline);
    } else if (absl::IsUnavailable(status) && retry < retries_) {
      replicas_.DoubtLastPick();
      if (not_serving && tries_elsewhere-- > 0) continue;
      // One refused stripe fails a transfer, so a busy server is asked for fewer calls at once.
      if (balanced_.connected()) stripes = std::max<size_t>(stripes / 2, 1);
      if (!balanced_.BackOff(retry++, deadline)) {
        return absl::DeadlineExceededError(
            "the deadline passed between tries; the last one gave: " +
            std::string(status.message()));
      }
    } else {
      return status;
    }
  }
}

std::shared_ptr<HandleLease> Session::Adopt(const std::string& handle, double lease_seconds,
                                            const std::string& address) {
  return std::make_shared<HandleLease>(leases_, replicas_.Meet(ServerIdOf(handle), address), handle,
                                       Seconds(lease_seconds));
}

size_t Session::ExpectedResultBytes(size_t signature) {
  const std::lock_guard lock(mutex_);
  const auto found = result_bytes_.find(signature);
  return found == result_bytes_.end() ? 0 : found->second;
}

void Session::ExpectResultBytes(size_t signature, size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (result_bytes_.size() == kMaxSignatures) result_bytes_.clear();
  result_bytes_[signature] = bytes;
}

}  // namespace clserve::client_internal
