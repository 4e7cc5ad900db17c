#include "client/cpp/generations.h"

#include "client/cpp/policy.h"
#include "client/cpp/replica.h"

namespace clserve::client_internal {

uint64_t Generations::MinGeneration(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto found = latest_.find(name);
  return found == latest_.end() ? 0 : found->second.MinGenerationAt(Clock::now());
}

void Generations::Note(const std::string& name, uint64_t generation, uint64_t before) {
  // An unnamed index lives on one server, so no read of it can lag.
  if (name.empty() || !ServerIdOf(name).empty()) return;
  const MutexLock lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (now >= next_sweep_) {
    std::erase_if(latest_, [&](const auto& entry) { return entry.second.expiry <= now; });
    next_sweep_ = now + kOwnChangeTime;
  }
  Entry& entry = latest_[name];
  const uint64_t known = entry.MinGenerationAt(now);
  entry = {known == before ? generation : std::max(generation, known), now + kOwnChangeTime};
}

}  // namespace clserve::client_internal
