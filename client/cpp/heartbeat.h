#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "client/cpp/blocking_calls.h"

namespace clserve::client_internal {

// Writes empty messages to a call while its own thread is busy elsewhere, so that the server does
// not take the silence for a stalled client. The call must outlive this.
class Heartbeat {
 public:
  explicit Heartbeat(StreamingCall& call);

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
  void BeatUntilStopped(StreamingCall& call, const std::stop_token& stop);

  std::mutex mutex_;
  bool beating_ = false;
  std::jthread thread_;
};

}  // namespace clserve::client_internal
