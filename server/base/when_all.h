#pragma once

#include <vector>

#include "server/base/task.h"

namespace clserve {

// Starts the tasks in order, each as soon as the one before it waits, and gives their results once
// all have ended.
template <typename T>
Task<absl::StatusOr<std::vector<absl::StatusOr<T>>>> WhenAll(
    std::vector<Task<absl::StatusOr<T>>> tasks) {
  struct Join {
    static Detached Run(Task<absl::StatusOr<T>>& task, absl::StatusOr<T>& result, Join& join) {
      result = co_await task;
      if (--join.left == 0) join.ended.Set(true);
    }

    std::atomic<size_t> left;
    Signal<bool> ended;
  };
  std::vector<absl::StatusOr<T>> results(tasks.size());
  if (tasks.empty()) co_return results;
  Join join{tasks.size(), {}};
  for (size_t i = 0; i < tasks.size(); ++i) Join::Run(tasks[i], results[i], join);
  co_await join.ended;
  co_return results;
}

}  // namespace clserve
