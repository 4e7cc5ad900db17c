#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "server/base/clock.h"

namespace clserve {

// A thread that calls `work` after each `period`, until this is destroyed.
class Periodic {
 public:
  Periodic(Clock::duration period, std::function<void()> work)
      : thread_([period, work = std::move(work)](const std::stop_token& stop) {
          // Nothing is shared: waiting on a condition variable lets `stop` cut the sleep short.
          std::mutex mutex;
          std::unique_lock lock(mutex);
          std::condition_variable_any sleep;
          while (!sleep.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) work();
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace clserve
