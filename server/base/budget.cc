#include "server/base/budget.h"

#include <algorithm>
#include <utility>

#include "common/status_macros.h"

namespace clserve {

Budget::Lease& Budget::Lease::operator=(Lease&& other) noexcept {
  ShrinkTo(0);
  budget_ = other.budget_;
  bytes_ = std::exchange(other.bytes_, 0);
  return *this;
}

void Budget::Lease::ShrinkTo(size_t bytes) {
  if (bytes < bytes_) budget_->used_ -= std::exchange(bytes_, bytes) - bytes;
}

std::optional<Budget::Lease> Budget::TryReserve(size_t bytes) {
  size_t used = used_;
  do {
    if (bytes > limit_ - used) return std::nullopt;
  } while (!used_.compare_exchange_weak(used, used + bytes));
  Lease lease;
  lease.budget_ = this;
  lease.bytes_ = bytes;
  return lease;
}

absl::StatusOr<Budget::Lease> Budget::Reserve(size_t bytes) {
  do {
    if (std::optional<Lease> lease = TryReserve(bytes)) return *std::move(lease);
  } while (bytes <= limit_ && reclaim_ && reclaim_());
  return absl::ResourceExhaustedError(absl::StrCat(FormatBytes(bytes), " does not fit ", name_,
                                                   ", which has ", FormatBytes(limit_ - used_),
                                                   " free of ", FormatBytes(limit_)));
}

absl::StatusOr<Bytes> Budget::Allocate(size_t bytes) {
  ASSIGN_OR_RETURN(Lease lease, Reserve(bytes));
  return Bytes::Allocate(bytes).AlsoOwning(std::move(lease));
}

}  // namespace clserve
