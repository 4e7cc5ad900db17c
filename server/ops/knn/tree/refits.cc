#include "server/ops/knn/tree/refits.h"

namespace clserve::knn {
namespace {

// Filters that are used for long get a copy of their rows with a tree of its own, so a few suffice.
constexpr size_t kKeptRefits = 4;

}  // namespace

SharedTree Refits::Find(CommandQueue& queue, const SharedTree& whole, const Eligible& eligible) {
  const std::shared_ptr<Entry> entry = EntryFor(whole, eligible, /*adds=*/false);
  std::shared_ptr<const Boxes> fitted = entry != nullptr ? entry->boxes.Find() : nullptr;
  if (fitted == nullptr || !queue.TryHold(entry.get(), whole->fitted_bytes())) return whole;
  return WithBoxes(*whole, fitted);
}

absl::StatusOr<SharedTree> Refits::Make(CommandQueue& queue, const SharedTree& whole,
                                        const Eligible& eligible) {
  const std::shared_ptr<Entry> entry = EntryFor(whole, eligible, /*adds=*/true);
  if (!queue.TryClaim(entry.get(), whole->fitted_bytes())) return whole;
  ASSIGN_OR_RETURN(auto fitted, entry->boxes.GetOrBuild(queue, [&]() -> absl::StatusOr<Boxes> {
    ASSIGN_OR_RETURN(Tree tree, Refit(queue, *whole, eligible.bits));
    return Boxes{std::move(tree.boxes), std::move(tree.first_rows)};
  }));
  return WithBoxes(*whole, fitted);
}

std::shared_ptr<Refits::Entry> Refits::EntryFor(const SharedTree& whole, const Eligible& eligible,
                                                bool adds) {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const std::shared_ptr<Entry>& entry) {
    return entry->eligible_identity == eligible.identity && entry->whole.lock() == whole;
  });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return entries_.front();
  }
  if (!adds) return nullptr;
  if (entries_.size() == kKeptRefits) entries_.pop_back();
  const std::shared_ptr<Entry>& entry = entries_.emplace_front(std::make_shared<Entry>());
  entry->whole = whole;
  entry->eligible_identity = eligible.identity;
  return entry;
}

SharedTree Refits::WithBoxes(const Tree& whole, const std::shared_ptr<const Boxes>& fitted) {
  // The result holds `fitted`, which keeps it from being evicted.
  auto both = std::make_shared<std::pair<Tree, std::shared_ptr<const Boxes>>>(whole, fitted);
  both->first.boxes = fitted->boxes;
  both->first.first_rows = fitted->first_rows;
  return {both, &both->first};
}

size_t Refits::HeldBytes() const {
  const MutexLock lock(mutex_);
  size_t bytes = 0;
  for (const std::shared_ptr<Entry>& entry : entries_) bytes += entry->boxes.bytes();
  return bytes;
}

}  // namespace clserve::knn
