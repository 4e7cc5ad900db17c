// Spreading work on host memory over the cores. For work of a millisecond or more: each call starts
// its own threads.
#pragma once

#include <algorithm>
#include <functional>
#include <future>
#include <vector>

#include "common/bytes.h"
#include "common/host_limits.h"

namespace clserve {

// How many threads to use for `bytes` of work: one for each `share` of them, from 1 up to the
// number of cores.
inline size_t ThreadsFor(size_t bytes, size_t share) {
  static const size_t cores = HostCoreLimit();
  return std::clamp<size_t>(bytes / share, 1, cores);
}

// Calls `work(i)` for each i below `threads`, all at once.
inline void InParallel(size_t threads, const std::function<void(size_t)>& work) {
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < threads; ++i) {
    others.push_back(std::async(std::launch::async, std::cref(work), i));
  }
  work(0);
  for (std::future<void>& other : others) other.get();
}

// Cuts `items` into consecutive runs, and calls `work(begin, end)` for each on a thread of its own.
// The items take `bytes` in all, and there are as many runs as a copy of that size would gain from.
inline void ForEachRun(size_t items, size_t bytes,
                       const std::function<void(size_t, size_t)>& work) {
  constexpr size_t kThreadsToSaturateMemory = 16;
  const size_t threads = std::min(ThreadsFor(bytes, 2 * kMiB), kThreadsToSaturateMemory);
  InParallel(threads, [&](size_t i) { work(items * i / threads, items * (i + 1) / threads); });
}

}  // namespace clserve
