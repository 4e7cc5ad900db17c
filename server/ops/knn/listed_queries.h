#pragma once

#include "absl/functional/function_ref.h"
#include "server/ops/knn/task.h"

namespace clserve::knn {

// Searches again for some of the queries of `task`, whose numbers are the first `count` uint32 of
// `which`. It gathers them into smaller tasks, calls `search` for each, and copies the results back
// into `task`. The results of other queries stay as they are.
absl::Status SearchListedQueries(CommandQueue& queue, const SearchTask& task, const Buffer& which,
                                 int64_t count,
                                 absl::FunctionRef<absl::Status(SearchTask&)> search);

}  // namespace clserve::knn
