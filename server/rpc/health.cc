#include "server/rpc/health.h"

#include <algorithm>

namespace clserve {

void Health::Advance(State state) {
  {
    const std::lock_guard lock(mutex_);
    state_ = std::max(state_.load(), state);
  }
  WakeWatchers();
}

absl::Status Health::CheckServing() const {
  switch (state_) {
    case State::kStarting:
      return absl::UnavailableError("the server is starting; try again");
    case State::kServing:
      return absl::OkStatus();
    case State::kDraining:
      return absl::UnavailableError("the server is shutting down; try again");
    case State::kBroken:
      break;
  }
  return absl::UnavailableError("the server has lost a device and is about to exit; try again");
}

void Health::Watch(Signal<bool>& signal) {
  const std::lock_guard lock(mutex_);
  watchers_.push_back(&signal);
}

void Health::WakeWatchers() {
  std::unique_lock lock(mutex_);
  const std::vector<Signal<bool>*> woken = std::exchange(watchers_, {});
  lock.unlock();
  for (Signal<bool>* watcher : woken) watcher->Set(true);
}

}  // namespace clserve
