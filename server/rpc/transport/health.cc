#include "server/rpc/transport/health.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/not_serving.h"

namespace clserve {

void Health::Advance(State state) {
  {
    const std::lock_guard lock(mutex_);
    state_ = std::max(state_.load(), state);
  }
  WakeWatchers();
}

absl::Status Health::CheckServing() const {
  const auto refusal = [](const char* reason) {
    return absl::UnavailableError(absl::StrCat(reason, kTryAnotherReplica));
  };
  switch (state_) {
    case State::kStarting:
      return refusal("the server is starting");
    case State::kServing:
      return absl::OkStatus();
    case State::kDraining:
      return refusal("the server is shutting down");
    case State::kBroken:
      break;
  }
  return refusal("the server has lost a device and is about to exit");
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
