#pragma once

#include <atomic>
#include <vector>

#include "common/mutex.h"
#include "server/base/task.h"

namespace clserve {

// Whether the server takes calls. It only ever moves down this list. Thread-safe.
class Health {
 public:
  enum class State { kStarting, kServing, kDraining, kBroken };

  State state() const { return state_; }
  void Advance(State state);
  // Moves to kBroken, and keeps the first reason.
  void Break(const absl::Status& reason);
  // OK unless it is broken.
  absl::Status failure() const;
  // OK while serving, else UNAVAILABLE with the reason.
  absl::Status CheckServing() const;

  // Sets `signal` at the next change of state or the next WakeWatchers.
  void Watch(Signal<bool>& signal);
  // Lets watchers see whether their clients are still there.
  void WakeWatchers();

 private:
  std::atomic<State> state_ = State::kStarting;
  mutable Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::vector<Signal<bool>*> watchers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
