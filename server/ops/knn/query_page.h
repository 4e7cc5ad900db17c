// Brings consecutive queries to the device, ready to be searched.
#pragma once

#include "server/ops/knn/prepare.h"
#include "server/ops/knn/task.h"
#include "server/ops/knn/validate.h"
#include "server/values/value.h"

namespace clserve::knn {

// `count` rows of `queries` from `first` on, as they were given.
absl::StatusOr<Buffer> QueriesOnDevice(CommandQueue& queue, Value& queries, int64_t first,
                                       int64_t count);

// A task that has the `given` queries and their limit, and no results yet. Errors number them from
// `first`. Unless they may have residuals, they are yet to be checked with `preparer`.
absl::StatusOr<SearchTask> PrepareQueries(CommandQueue& queue, Preparer& preparer,
                                          const SearchSpec& spec, Buffer given, int64_t first,
                                          int64_t count);

}  // namespace clserve::knn
