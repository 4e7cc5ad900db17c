#pragma once

#include <algorithm>
#include <optional>

#include "server/base/clock.h"

namespace clserve {

// Measures how long a wait for the device has lasted while this process was running. A process that
// was stopped, or whose machine was paused, sees a long wait although the device is well.
class HangDetector {
 public:
  // Call it about twice a second, with the start of the oldest wait if there is one. Of a longer
  // gap between calls, only half a second counts.
  Duration Observe(std::optional<Clock::time_point> wait_start, Clock::time_point now) {
    if (wait_start != wait_start_) observed_ = Duration(0);
    wait_start_ = wait_start;
    if (wait_start) {
      observed_ += std::min<Duration>(now - std::max(*wait_start, last_call_), kLongestGap);
    }
    last_call_ = now;
    return observed_;
  }

 private:
  static constexpr Duration kLongestGap{0.5};

  std::optional<Clock::time_point> wait_start_;
  Clock::time_point last_call_;
  Duration observed_{0};
};

}  // namespace clserve
