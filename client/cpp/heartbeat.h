#pragma once

#include <condition_variable>
#include <thread>

#include "client/cpp/blocking_calls.h"
#include "common/mutex.h"

namespace clserve::client_internal {

// Writes empty messages to a call while the call's thread is busy with other work, so that the
// server does not take the silence for a stalled client. The call must outlive this.
class Heartbeat {
 public:
  explicit Heartbeat(StreamingCall& call);
  ~Heartbeat();

  // Returns `work()`, which must not use the call. Nothing is written except while it runs.
  template <typename Work>
  auto During(const Work& work) {
    SetBeating(true);
    auto result = work();
    SetBeating(false);
    return result;
  }

 private:
  // Waits for a write that is in progress.
  void SetBeating(bool beating);
  void BeatUntilStopped(StreamingCall& call);

  // Held during each write, so that only one thread uses the call.
  Mutex mutex_;
  std::condition_variable stopped_;
  bool beating_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace clserve::client_internal
