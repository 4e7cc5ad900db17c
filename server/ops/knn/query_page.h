// Brings consecutive queries to the device, ready to be searched.
#pragma once

#include "server/ops/knn/prepare.h"
#include "server/ops/knn/task.h"
#include "server/ops/knn/validate.h"
#include "server/values/value.h"

namespace clserve::knn {

// Brings `count` rows of `queries`, from row `first` on, to the device in their given type.
absl::StatusOr<Buffer> QueriesOnDevice(CommandQueue& queue, Value& queries, int64_t first,
                                       int64_t count);

// Makes a task of the `given` queries and their limit, with no room for results yet. Errors number
// the queries from `first`. The caller must still call Check on `preparer`.
absl::StatusOr<SearchTask> PrepareQueries(CommandQueue& queue, Preparer& preparer,
                                          const SearchSpec& spec, Buffer given, int64_t first,
                                          int64_t count);

// Makes such a task of all the `queries` with a single copy to the device, if they are few, need no
// conversion and pass a quick check on the host. That saves a short search a launch and a read.
// Otherwise it does nothing, and returns no task.
absl::StatusOr<std::optional<SearchTask>> TaskOfFewGoodQueries(CommandQueue& queue,
                                                               const SearchSpec& spec,
                                                               Value& queries);

}  // namespace clserve::knn
