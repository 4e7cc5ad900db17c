#include "server/index/history.h"

#include <algorithm>

#include "server/index/storage/housekeeping.h"

namespace clserve {
namespace {

constexpr std::chrono::seconds kStretchLength(1);
constexpr size_t kMaxHistoryBytes = 256 * kMiB;
// This many stretches stay even if there is no room for them. All indexes share the room, and a
// busy one must not leave a quiet one without any history.
constexpr size_t kStretchesAlwaysKept = 2;
constexpr size_t kMaxPinned = 16;
// A segment's own objects, and its bitmap of live rows.
constexpr size_t kSegmentOverheadBytes = 10 * kKiB;

// The memory that keeping a change takes besides its rows. The rows count against the host budget.
size_t OverheadOf(const Delta& delta) {
  return sizeof(Delta) + delta.removed.size() * sizeof(NumberRange) +
         (delta.added ? kSegmentOverheadBytes : 0);
}

size_t RecentBytesOf(const Delta& delta) {
  return delta.added && delta.added->is_recent() ? delta.added->packed->data.size() : 0;
}

}  // namespace

absl::StatusOr<LoadedSnapshotPtr> History::Recipe::Make(Budget& budget) && {
  for (const DeltaPtr& delta : deltas) {
    start.Apply(*delta);
    RETURN_IF_ERROR(start.MergeNewestIfMany(budget));
  }
  RETURN_IF_ERROR(start.MergeNewest(budget));
  return std::make_shared<const LoadedSnapshot>(std::move(start));
}

void History::Record(const IndexState& before, std::span<const DeltaPtr> deltas, Budget& room) {
  if (deltas.empty()) return;
  const Clock::time_point now = Clock::now();
  if (stretches_.empty() || now - stretches_.back().begun > kStretchLength ||
      stretches_.back().deltas.back()->generation != before.info.generation) {
    stretches_.push_back({{before}, now});
  }
  Stretch& stretch = stretches_.back();
  size_t overhead = 0;
  for (const DeltaPtr& delta : deltas) {
    stretch.deltas.push_back(delta);
    overhead += OverheadOf(*delta);
    const size_t bytes = OverheadOf(*delta) + RecentBytesOf(*delta);
    stretch.bytes += bytes;
    bytes_ += bytes;
  }
  std::optional<Budget::Lease> lease = room.TryReserve(overhead);
  lacks_room_ = !lease;
  if (lease) stretch.leases.push_back(*std::move(lease));
}

std::optional<History::Recipe> History::FindRecipe(uint64_t generation) const {
  // The newest stretch that has it needs the fewest changes.
  const auto stretch = std::find_if(stretches_.rbegin(), stretches_.rend(), [&](const Stretch& s) {
    // Within an index, each change adds one to the generation.
    const uint64_t first = s.start.info.generation;
    return generation >= first && generation - first <= s.deltas.size();
  });
  if (stretch == stretches_.rend()) return std::nullopt;
  const uint64_t steps = generation - stretch->start.info.generation;
  return Recipe{stretch->start, {stretch->deltas.begin(), stretch->deltas.begin() + steps}};
}

void History::Pin(LoadedSnapshotPtr snapshot) {
  if (FindPinned(snapshot->info.generation) != nullptr) return;
  pinned_.push_back({std::move(snapshot), Clock::now()});
}

LoadedSnapshotPtr History::FindPinned(uint64_t generation) {
  const auto found = std::ranges::find_if(pinned_, [&](const Pinned& pinned) {
    return pinned.snapshot->info.generation == generation;
  });
  if (found == pinned_.end()) return nullptr;
  found->used = Clock::now();
  std::rotate(found, found + 1, pinned_.end());
  return pinned_.back().snapshot;
}

History History::TakeExpired() {
  const Clock::time_point limit = Clock::now() - kGenerationLifetime;
  History expired;
  bool makes_room = std::exchange(lacks_room_, false) && stretches_.size() > kStretchesAlwaysKept;
  while (!stretches_.empty() &&
         (std::exchange(makes_room, false) || stretches_.front().begun + kStretchLength < limit ||
          bytes_ > kMaxHistoryBytes)) {
    bytes_ -= stretches_.front().bytes;
    expired.stretches_.push_back(std::move(stretches_.front()));
    stretches_.pop_front();
  }
  while (!pinned_.empty() && (pinned_.front().used < limit || pinned_.size() > kMaxPinned)) {
    expired.pinned_.push_back(std::move(pinned_.front()));
    pinned_.pop_front();
  }
  return expired;
}

}  // namespace clserve
