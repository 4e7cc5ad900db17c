#include "client/cpp/session.h"

#include <cmath>

#include "client/cpp/policy.h"
#include "common/status_macros.h"

namespace clserve::client_internal {
namespace {

constexpr size_t kMaxSignatures = 1024;

// Whether the try failed because the replica that it chose cannot be addressed: another server
// answered in its place, or its address, which may be a proxy's, has never answered at all.
bool MissedChosenReplica(const Attempt& attempt, const absl::Status& status) {
  if (!attempt.relies_on || attempt.transport == Transport::kInline) return false;
  return absl::IsFailedPrecondition(status) ||
         (absl::IsUnavailable(status) && !attempt.relies_on->connection().has_answered());
}

absl::Status CheckTimeout(const CallOptions& call) {
  if (!call.timeout || !std::isnan(call.timeout->count())) return absl::OkStatus();
  return Invalid("timeout is NaN; give a time, or none");
}

}  // namespace

absl::Status Session::RetryStatus(const CallOptions& call,
                                  const std::function<absl::Status(Attempt&)>& attempt) {
  if (fork_watch_.in_child()) {
    return absl::FailedPreconditionError(
        "a Client cannot cross a fork; fork first, and make one in each process");
  }
  RETURN_IF_ERROR(CheckTimeout(call));
  const Deadline deadline = DeadlineAfter(call.timeout);
  const bool automatic = call.transport == Transport::kAuto;
  bool presumes_proxy = automatic && Clock::now() < inline_until_.load();
  bool has_pending_releases = leases_->releasing();
  bool has_failed_over = false;
  size_t stripes = stripes_;
  int misses = 0;
  int retry = 0;
  int tries_elsewhere = 0;
  while (true) {
    const bool found_proxy = misses == kMissesThatMeanProxy;
    const Transport transport = presumes_proxy || found_proxy ? Transport::kInline : call.transport;
    Attempt next{*this, call, deadline, transport, stripes, has_failed_over};
    absl::Status status = attempt(next);
    if (status.ok()) {
      if (found_proxy) inline_until_ = Clock::now() + kPresumeProxyTime;
      return status;
    }
    status.ErasePayload(kBusyMark);
    const bool not_serving = status.ErasePayload(kNotServingMark);
    if (absl::IsUnavailable(status) || absl::IsFailedPrecondition(status)) {
      replicas_.NoteFailure(next.relies_on.get());
      has_failed_over = true;
    }

    if (!next.repeatable) return status;
    if (MissedChosenReplica(next, status)) {
      if (++misses == kMissesThatMeanProxy && !automatic) return status;
    } else if (absl::IsResourceExhausted(status) && presumes_proxy) {
      // The call went inline only because an earlier one met a proxy. It may be too large for a
      // message, so streams and shared memory get a try.
      presumes_proxy = false;
    } else if (absl::IsResourceExhausted(status) && std::exchange(has_pending_releases, false)) {
      // Tensors that the caller dropped before this call may still have been taking up room.
      leases_->AwaitReleases(deadline);
    } else if (!absl::IsUnavailable(status) || retry == retries_) {
      return status;
    } else if (!not_serving || ++tries_elsewhere > kMaxTriesElsewhere) {
      // One refused stripe fails a transfer, so the server is asked for fewer calls at once.
      stripes = std::max<size_t>(stripes / 2, 1);
      // While there is no connection, only the first and the last retry are really made, and the
      // others just count as pauses. Each try at a frozen server would block until gRPC gave up.
      do {
        if (!balanced_.BackOff(retry++, deadline)) {
          return absl::DeadlineExceededError(absl::StrCat(
              "the deadline passed between tries; the last one gave: ", status.message()));
        }
      } while (retry > 1 && retry < retries_ && !balanced_.connected());
    }
  }
}

std::shared_ptr<HandleLease> Session::Adopt(const std::string& handle, double lease_seconds,
                                            const std::string& address) {
  return MakeSharedInThisProcess<HandleLease>(
      leases_, replicas_.Register(ServerIdOf(handle), address), handle, Seconds(lease_seconds));
}

size_t Session::ExpectedResultBytes(size_t signature) {
  const MutexLock lock(mutex_);
  const auto found = result_bytes_.find(signature);
  return found == result_bytes_.end() ? 0 : found->second;
}

void Session::ExpectResultBytes(size_t signature, size_t bytes) {
  const MutexLock lock(mutex_);
  if (result_bytes_.size() == kMaxSignatures) result_bytes_.clear();
  result_bytes_[signature] = bytes;
}

}  // namespace clserve::client_internal
