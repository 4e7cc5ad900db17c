#include "server/index/recent_outcomes.h"

#include "server/index/storage/housekeeping.h"

namespace clserve {

void RecentOutcomes::Record(std::string request, Outcome outcome) {
  // These take about 40 MB, which no budget counts.
  constexpr size_t kMaxOutcomes = 100'000;
  const Clock::time_point now = Clock::now();
  const MutexLock lock(mutex_);
  if (outcomes_.insert_or_assign(request, std::move(outcome)).second) {
    order_.emplace_back(std::move(request), now);
  }
  while (!order_.empty() &&
         (order_.size() > kMaxOutcomes || now - order_.front().second > kOutcomeLifetime)) {
    forgotten_ = order_.front().second;
    outcomes_.erase(order_.front().first);
    order_.pop_front();
  }
}

std::optional<RecentOutcomes::Outcome> RecentOutcomes::Find(const std::string& request) const {
  const MutexLock lock(mutex_);
  const auto found = outcomes_.find(request);
  return found == outcomes_.end() ? std::nullopt : std::optional(found->second);
}

absl::Status RecentOutcomes::CheckRemembers(Duration age) const {
  const MutexLock lock(mutex_);
  if (!forgotten_ || Clock::now() - *forgotten_ > age) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "so many changes have followed the first try that it is unknown whether that was applied; "
      "look at the index before you change it again");
}

}  // namespace clserve
