#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

namespace clserve::client_internal {

// gRPC takes its deadlines from the system clock.
using Deadline = std::chrono::system_clock::time_point;

inline Deadline DeadlineAfter(std::optional<std::chrono::duration<double>> timeout) {
  constexpr std::chrono::years kForever{100};
  if (!timeout || *timeout >= kForever) return Deadline::max();
  const auto wait = std::max(std::chrono::duration<double>::zero(), *timeout);
  return Deadline::clock::now() + std::chrono::duration_cast<Deadline::duration>(wait);
}

}  // namespace clserve::client_internal
