#pragma once

#include <chrono>
#include <thread>

namespace clserve {

// Whether `condition` comes to hold. The limit is only there so that a failing test ends.
template <typename Condition>
bool Eventually(Condition condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

}  // namespace clserve
