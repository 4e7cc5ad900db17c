#pragma once

#include <array>

#include "absl/container/flat_hash_map.h"
#include "server/base/pollers.h"
#include "server/rpc/transport/call_kind.h"
#include "server/rpc/transport/grpc_call.h"
#include "server/rpc/transport/health.h"

namespace clserve {

// The calls in progress, and the limits on their number. Thread-safe.
class CallRegistry {
 public:
  // `max_calls` limits calls of the kind kWork. It tells `pollers` how many of them there are.
  CallRegistry(size_t max_calls, const Health& health, Pollers& pollers)
      : max_calls_(max_calls), health_(health), pollers_(pollers) {}

  // UNAVAILABLE if the server is not serving, or has no room for the call.
  absl::Status Add(GrpcCall& call, CallKind kind);
  void Remove(GrpcCall& call, CallKind kind);

  // These two are about calls of the kind kWork.
  size_t size() const;
  void WaitUntilEmpty(Duration timeout);

  // Ends calls whose client has spent longer than `timeout` over one message. Call it twice a
  // second. An error means that gRPC has stopped completing some calls, and never will again.
  absl::Status CancelStalled(Duration timeout);

 private:
  // Each call, with its place among its account's calls.
  using Calls = absl::flat_hash_map<GrpcCall*, Budget::Lease>;

  Calls& CallsOf(CallKind kind) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return calls_[static_cast<int>(kind)];
  }

  const size_t max_calls_;
  const Health& health_;
  Pollers& pollers_;
  mutable Mutex mutex_;
  std::condition_variable emptied_;
  // For each call that outlives its connection, how often CancelStalled has seen it do so.
  absl::flat_hash_map<GrpcCall*, int> stuck_rounds_ ABSL_GUARDED_BY(mutex_);
  std::array<Calls, static_cast<int>(CallKind::kHealthWatch) + 1> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
