#include "server/opencl/eviction_list.h"

#include <algorithm>

// Letting go of a holder may destroy it, so no function here does that under the lock.
namespace clserve {

void EvictionList::Add(const std::shared_ptr<Evictable>& holder) {
  const MutexLock lock(mutex_);
  holders_[holder.get()] = holder;
  if (holders_.size() > purge_threshold_) {
    std::erase_if(holders_, [](const auto& entry) { return entry.second.expired(); });
    purge_threshold_ = 2 * holders_.size();
  }
}

std::shared_ptr<Evictable> EvictionList::Next() {
  while (true) {
    MutexLock lock(mutex_);
    if (order_.empty()) return nullptr;
    const auto [last_use, weak] = std::move(order_.back());
    order_.pop_back();
    lock.Unlock();
    std::shared_ptr<Evictable> holder = weak.lock();
    if (holder != nullptr && holder->last_use() == last_use) return holder;
  }
}

void EvictionList::Sort() {
  Order order;
  for (const auto& holder : Holders()) order.emplace_back(holder->last_use(), holder);
  std::sort(order.begin(), order.end(),
            [](const auto& a, const auto& b) { return a.first > b.first; });
  const MutexLock lock(mutex_);
  order_ = std::move(order);
}

std::vector<std::shared_ptr<Evictable>> EvictionList::Holders() const {
  std::vector<std::shared_ptr<Evictable>> alive;
  const MutexLock lock(mutex_);
  for (const auto& [key, weak] : holders_) {
    if (std::shared_ptr<Evictable> holder = weak.lock()) alive.push_back(std::move(holder));
  }
  return alive;
}

}  // namespace clserve
