#pragma once

#include <chrono>

namespace clserve {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::duration<double>;

inline double SecondsSince(Clock::time_point start) {
  return Duration(Clock::now() - start).count();
}

}  // namespace clserve
