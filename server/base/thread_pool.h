#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "common/mutex.h"

namespace clserve {

// Threads for work that may block. It starts another whenever none is idle, up to a limit, so that
// one slow task does not hold up the rest. When the system will not start one, the task waits for
// those that there are. The destructor runs what is still queued.
class ThreadPool {
 public:
  // Starts the first thread, or throws std::system_error.
  explicit ThreadPool(size_t max_threads);
  ~ThreadPool();

  void Post(std::function<void()> task);

 private:
  void Work();

  const size_t max_threads_;
  Mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  size_t idle_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
