#include "server/labels/key_set.h"

#include <algorithm>

namespace clserve {

void KeySet::Append(uint64_t low, uint64_t high) {
  if (!bounds_.empty() && bounds_.back() == low) {
    bounds_.pop_back();
  } else {
    bounds_.push_back(low);
  }
  if (high < UINT64_MAX) bounds_.push_back(high + 1);
}

KeySet KeySet::Range(uint64_t low, uint64_t high) {
  KeySet set;
  if (low <= high) set.Append(low, high);
  return set;
}

KeySet KeySet::Of(std::vector<uint64_t> keys) {
  std::ranges::sort(keys);
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  KeySet set;
  for (const uint64_t key : keys) set.Append(key, key);
  return set;
}

KeySet KeySet::Complement() const {
  KeySet set = *this;
  if (!bounds_.empty() && bounds_.front() == 0) {
    set.bounds_.erase(set.bounds_.begin());
  } else {
    set.bounds_.insert(set.bounds_.begin(), 0);
  }
  return set;
}

KeySet KeySet::And(const KeySet& other) const {
  const auto last_of = [](const std::vector<uint64_t>& bounds, size_t start) {
    return start + 1 < bounds.size() ? bounds[start + 1] - 1 : UINT64_MAX;
  };
  KeySet set;
  for (size_t ours = 0, theirs = 0; ours < bounds_.size() && theirs < other.bounds_.size();) {
    const uint64_t our_last = last_of(bounds_, ours);
    const uint64_t low = std::max(bounds_[ours], other.bounds_[theirs]);
    const uint64_t high = std::min(our_last, last_of(other.bounds_, theirs));
    if (low <= high) set.Append(low, high);
    (our_last == high ? ours : theirs) += 2;
  }
  return set;
}

}  // namespace clserve
