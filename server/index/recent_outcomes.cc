#include "server/index/recent_outcomes.h"

#include "server/index/storage/housekeeping.h"

namespace clserve {

void RecentOutcomes::Record(std::string request, std::string handle) {
  // These take about 20 MB, which no budget counts.
  constexpr size_t kMaxOutcomes = 50'000;
  const Clock::time_point now = Clock::now();
  const MutexLock lock(mutex_);
  if (handles_.insert_or_assign(request, std::move(handle)).second) {
    order_.emplace_back(std::move(request), now);
  }
  while (!order_.empty() &&
         (order_.size() > kMaxOutcomes || now - order_.front().second > kOutcomeLifetime)) {
    handles_.erase(order_.front().first);
    order_.pop_front();
  }
}

std::optional<std::string> RecentOutcomes::Find(const std::string& request) const {
  const MutexLock lock(mutex_);
  const auto found = handles_.find(request);
  return found == handles_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace clserve
