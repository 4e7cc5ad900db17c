// When data passes through shared memory, and how it gets there.
#pragma once

#include <memory>
#include <optional>

#include "client/cpp/policy.h"
#include "client/cpp/session.h"
#include "clserve/v1/value.pb.h"

namespace clserve::client_internal {

// Ordinary memory, or RESOURCE_EXHAUSTED.
absl::StatusOr<Bytes> AllocateResult(size_t size);

// The known replica in whose shared memory `data` lies, or null.
std::shared_ptr<Replica> ReplicaSharing(const Attempt& attempt, const Bytes& data);

// Whether the attempt's transport would have `size` bytes pass through shared memory.
bool WantsShared(const Attempt& attempt, size_t size);

// Allocates shared memory of `replica`, or returns nothing if it is not wanted or cannot be had.
// With Transport::kShared, the latter is an error.
absl::StatusOr<std::optional<Bytes>> TryAllocateShared(const Attempt& attempt, Replica& replica,
                                                       size_t size);
// The same, filled with a copy of `data`. Returns `data` itself if it lies there already.
absl::StatusOr<std::optional<Bytes>> TryShare(const Attempt& attempt, Replica& replica,
                                              const Bytes& data);

void EncodeRange(const Bytes& shared, v1::SharedRange& range);

// Returns a result that the server wrote to a region of `replica`, for the caller to keep. It is
// copied out if it fills only a small part of the region, or if too many regions are in use.
absl::StatusOr<Bytes> KeepShared(const Attempt& attempt, Replica& replica, const Bytes& result,
                                 size_t region_bytes);

}  // namespace clserve::client_internal
