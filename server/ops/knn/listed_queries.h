#pragma once

#include "absl/functional/function_ref.h"
#include "server/ops/knn/task.h"

namespace clserve::knn {

// Has `search` answer some queries of `task`, in tasks of their own, and puts their results in
// place. Their numbers are the first `count` uint32 of `which`. Other results stay as they are.
absl::Status SearchListedQueries(CommandQueue& queue, const SearchTask& task, const Buffer& which,
                                 int64_t count,
                                 absl::FunctionRef<absl::Status(SearchTask&)> search);

}  // namespace clserve::knn
