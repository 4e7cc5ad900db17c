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

// Shared memory of `replica` if that is wanted and can be had. Only kShared makes its lack an
// error.
absl::StatusOr<std::optional<Bytes>> TryAllocateShared(const Attempt& attempt, Replica& replica,
                                                       size_t size);
// Likewise, holding all of `data`: that itself if it lies there already.
absl::StatusOr<std::optional<Bytes>> TryShare(const Attempt& attempt, Replica& replica,
                                              const Bytes& data);

void EncodeRange(const Bytes& shared, v1::SharedRange& range);

// `result`, which the server wrote to a region of `replica`, fit for the caller to keep: a copy if
// it would hold far more memory, or one socket too many.
absl::StatusOr<Bytes> KeepShared(const Attempt& attempt, Replica& replica, const Bytes& result,
                                 size_t region_bytes);

}  // namespace clserve::client_internal
