#pragma once

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

#include "common/bytes.h"

namespace clserve::cli {

// How many threads `bytes` of text keep busy.
inline size_t ThreadsFor(size_t bytes) {
  return std::clamp<size_t>(bytes / kMiB, 1, std::max(std::thread::hardware_concurrency(), 1U));
}

// Calls `work(i)` for each i below `count`, each on a thread of its own.
inline void InParallel(size_t count, const std::function<void(size_t)>& work) {
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < count; ++i) others.push_back(std::async(std::launch::async, work, i));
  work(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace clserve::cli
