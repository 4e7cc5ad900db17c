#pragma once

#include <future>

#include "server/base/task.h"

namespace clserve {

// Runs a task to its end, for code that is not a coroutine and may block.
template <typename Result>
Result Await(Task<Result> task) {
  const auto run = [](Task<Result> started, std::promise<Result> ended) -> Detached {
    Result result = co_await started;
    ended.set_value(std::move(result));
  };
  std::promise<Result> ended;
  std::future<Result> result = ended.get_future();
  run(std::move(task), std::move(ended));
  return result.get();
}

}  // namespace clserve
