#include "server/index/storage/right_of_way.h"

#include <algorithm>
#include <thread>

namespace clserve {
namespace {

constexpr int kLossesBeforeClaim = 3;
constexpr Duration kShortestClaim(0.5);
// A server that dies with a claim holds up the others for this long at most.
constexpr Duration kLongestClaim(30);
constexpr std::chrono::milliseconds kLookAtClaimEvery(1);

// A claim's file holds how many milliseconds its writer needs, as a uint32.
Duration LengthOfClaim(const DiskFile& claim) {
  uint32_t milliseconds = 0;
  // It is empty for an instant after it is made.
  claim.Read(0, Bytes(nullptr, &milliseconds, sizeof(milliseconds))).IgnoreError();
  return std::clamp<Duration>(std::chrono::milliseconds(milliseconds), kShortestClaim,
                              kLongestClaim);
}

}  // namespace

RightOfWay::~RightOfWay() {
  if (has_claim_) objects_.Remove(key_).IgnoreError();
}

void RightOfWay::AwaitTurn(const Interrupt& interrupt) {
  const Duration last_attempt = Clock::now() - attempt_start_;
  if (!has_claim_) WaitForOthers(interrupt);
  if (attempts_++ >= kLossesBeforeClaim) Claim(last_attempt);
  attempt_start_ = Clock::now();
}

void RightOfWay::WaitForOthers(const Interrupt& interrupt) const {
  const Clock::time_point start = Clock::now();
  while (true) {
    const absl::StatusOr<DiskFile> claim = objects_.Open(key_);
    if (!claim.ok() || !interrupt().ok()) return;
    // The file's age counts too, or writers whose calls end sooner than a dead server's claim would
    // each wait anew, and never remove it. The disk's clock may differ from this one, so the age is
    // only held against the longest length.
    const bool has_overstayed =
        Clock::now() - start > LengthOfClaim(*claim) ||
        objects_.Age(key_).value_or(std::chrono::seconds(0)) > kLongestClaim;
    if (has_overstayed) return objects_.Remove(key_).IgnoreError();
    std::this_thread::sleep_for(kLookAtClaimEvery);
  }
}

void RightOfWay::Claim(Duration last_attempt) {
  // This fails if a claim is there, whether this writer's own or another's. A writer whose claim
  // has been removed for overstaying claims again.
  const absl::StatusOr<DiskFile> claim = objects_.Create(key_);
  if (!claim.ok()) return;
  has_claim_ = true;
  // A commit that is under way may spoil one more attempt, and attempts vary in length.
  const auto milliseconds =
      static_cast<uint32_t>(std::min(4 * last_attempt, kLongestClaim).count() * 1000);
  claim->Write(0, {reinterpret_cast<const char*>(&milliseconds), sizeof(milliseconds)})
      .IgnoreError();
}

}  // namespace clserve
