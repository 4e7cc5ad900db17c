#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <unordered_map>

#include "client/cpp/forks.h"
#include "client/cpp/generations.h"
#include "client/cpp/leases.h"
#include "client/cpp/replica.h"
#include "common/mutex.h"

namespace clserve::client_internal {

class Session;

// One try at a call.
struct Attempt {
  Session& session;
  const CallOptions& call;
  Deadline deadline;
  // The caller's choice, except that kAuto becomes kInline if a proxy hides the servers.
  Transport transport;
  // The most connections for one transfer.
  size_t stripes;
  // Whether an earlier try found a server gone, or another in its place.
  bool has_failed_over = false;
  // The replica that has this try's temporary handles or regions, or is about to. If the try fails
  // to reach it, the next one can start afresh on another.
  std::shared_ptr<Replica> relies_on;
  // Cleared by a try that has used up input which it cannot send again.
  bool repeatable = true;
};

// Returns `call` with its timeout cut to the time that is left, for one of several calls that
// share a deadline.
inline CallOptions WithDeadline(Deadline deadline, CallOptions call) {
  if (call.timeout) call.timeout = deadline - Deadline::clock::now();
  return call;
}

// What the copies of a Client share. Thread-safe.
class Session {
 public:
  Session(const ClientOptions& options, Connection balanced)
      : retries_(options.retries),
        stripes_(options.stripes),
        balanced_(std::move(balanced)),
        replicas_(balanced_) {}

  // Calls `attempt`, which returns a Status or a StatusOr, until it works or is not worth another
  // try.
  template <typename Function>
  auto Retry(const CallOptions& call, Function attempt) {
    std::invoke_result_t<Function, Attempt&> result;
    const absl::Status status = RetryStatus(call, [&](Attempt& next) {
      result = attempt(next);
      if constexpr (std::is_same_v<decltype(result), absl::Status>) {
        return result;
      } else {
        return result.status();
      }
    });
    if (!status.ok()) result = status;
    return result;
  }

  // Takes charge of a handle that a server has just sent from `address`.
  std::shared_ptr<HandleLease> Adopt(const std::string& handle, double lease_seconds,
                                     const std::string& address);

  // The size of the results of the last call with this signature, or 0 if they were small. Exchange
  // says what a signature is.
  size_t ExpectedResultBytes(size_t signature);
  void ExpectResultBytes(size_t signature, size_t bytes);

  const Connection& balanced() const { return balanced_; }
  Replicas& replicas() { return replicas_; }
  Generations& generations() { return generations_; }
  LeaseKeeper& leases() { return *leases_; }

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status RetryStatus(const CallOptions& call,
                           const std::function<absl::Status(Attempt&)>& attempt);

  const ForkWatch fork_watch_;
  const int retries_;
  const size_t stripes_;
  const Connection balanced_;
  Replicas replicas_;
  Generations generations_;
  const std::shared_ptr<LeaseKeeper> leases_ = std::make_shared<LeaseKeeper>();
  // Until this time, calls with Transport::kAuto presume a proxy and send everything inline.
  std::atomic<Clock::time_point> inline_until_{};

  Mutex mutex_;
  std::unordered_map<size_t, size_t> result_bytes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve::client_internal
