#include "server/rpc/transport/health.h"

#include <algorithm>

#include "server/base/refusal.h"

namespace clserve {

void Health::Advance(State state) {
  {
    const MutexLock lock(mutex_);
    state_ = std::max(state_.load(), state);
  }
  WakeWatchers();
}

void Health::Break(const absl::Status& reason) {
  {
    const MutexLock lock(mutex_);
    failure_.Update(reason);
  }
  Advance(State::kBroken);
}

absl::Status Health::failure() const {
  const MutexLock lock(mutex_);
  return failure_;
}

absl::Status Health::CheckServing() const {
  switch (state_) {
    case State::kStarting:
      return NotServing("the server is starting");
    case State::kServing:
      return absl::OkStatus();
    case State::kDraining:
      return NotServing("the server is shutting down");
    case State::kBroken:
      break;
  }
  return NotServing("the server has failed and is about to exit");
}

void Health::Watch(Signal<bool>& signal) {
  const MutexLock lock(mutex_);
  watchers_.push_back(&signal);
}

void Health::WakeWatchers() {
  MutexLock lock(mutex_);
  const std::vector<Signal<bool>*> woken = std::exchange(watchers_, {});
  lock.Unlock();
  for (Signal<bool>* watcher : woken) watcher->Set(true);
}

}  // namespace clserve
