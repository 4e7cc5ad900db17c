#include "client/cpp/sharing.h"

#include "common/parallel.h"
#include "common/status_macros.h"

namespace clserve::client_internal {
namespace {

// A larger input goes piece by piece, which overlaps the copies and does not double its memory.
constexpr size_t kMaxWholeInputBytes = 32 * kMiB;
// A larger result would hold too much of the server's budget.
constexpr size_t kMaxAutoSharedBytes = kGiB;
// Each region that a caller holds is an open socket on both sides.
constexpr int kMaxKeptRegions = 128;

void CopyInParallel(const Bytes& from, const Bytes& to) {
  ForEachRun(from.size(), from.size(), [&](size_t begin, size_t end) {
    std::copy(from.data() + begin, from.data() + end, to.data() + begin);
  });
}

}  // namespace

absl::StatusOr<Bytes> AllocateResult(size_t size) {
  try {
    return Bytes::Allocate(size);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        absl::StrCat("this process has no room for a result of ", FormatBytes(size)));
  }
}

std::shared_ptr<Replica> ReplicaSharing(const Attempt& attempt, const Bytes& data) {
  const std::optional<SharedLocation> location = RegionPool::Locate(data);
  return location ? attempt.session.replicas().Find(ServerIdOf(location->region)) : nullptr;
}

bool WantsShared(const Attempt& attempt, size_t size) {
  if (attempt.transport == Transport::kShared) return size > 0;
  return attempt.transport == Transport::kAuto && size >= kMinSharedBytes &&
         size <= kMaxAutoSharedBytes;
}

absl::StatusOr<std::optional<Bytes>> TryAllocateShared(const Attempt& attempt, Replica& replica,
                                                       size_t size) {
  if (!WantsShared(attempt, size)) return std::nullopt;
  ASSIGN_OR_RETURN(const Replica::Capabilities capabilities,
                   replica.GetCapabilities(attempt.deadline));
  if (attempt.transport == Transport::kAuto && capabilities.regions->out_of_reach()) {
    return std::nullopt;
  }
  absl::StatusOr<Bytes> shared = capabilities.regions->Allocate(size, attempt.deadline);
  if (shared.ok()) return *std::move(shared);
  if (attempt.transport == Transport::kShared) return shared.status();
  return std::nullopt;
}

absl::StatusOr<std::optional<Bytes>> TryShare(const Attempt& attempt, Replica& replica,
                                              const Bytes& data) {
  const bool allowed =
      attempt.transport == Transport::kAuto || attempt.transport == Transport::kShared;
  if (allowed && data.size() > 0 && ReplicaSharing(attempt, data).get() == &replica) return data;
  if (attempt.transport == Transport::kAuto && data.size() > kMaxWholeInputBytes)
    return std::nullopt;
  ASSIGN_OR_RETURN(std::optional<Bytes> shared, TryAllocateShared(attempt, replica, data.size()));
  if (shared) CopyInParallel(data, *shared);
  return shared;
}

void EncodeRange(const Bytes& shared, v1::SharedRange& range) {
  const SharedLocation location = RegionPool::Locate(shared).value();
  range.set_region(location.region);
  range.set_offset(location.offset);
  range.set_size(shared.size());
}

absl::StatusOr<Bytes> KeepShared(const Attempt& attempt, Replica& replica, const Bytes& result,
                                 size_t region_bytes) {
  ASSIGN_OR_RETURN(const Replica::Capabilities capabilities,
                   replica.GetCapabilities(attempt.deadline));
  if (result.size() >= region_bytes / 4 && capabilities.regions->lent() <= kMaxKeptRegions) {
    return result;
  }
  ASSIGN_OR_RETURN(Bytes copy, AllocateResult(result.size()));
  CopyInParallel(result, copy);
  return copy;
}

}  // namespace clserve::client_internal
