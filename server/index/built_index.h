#pragma once

#include "common/index_info.h"
#include "server/ops/knn/knn.h"
#include "server/scheduler/job.h"

namespace clserve {

// An index that can be searched. Copies share it.
struct BuiltIndex {
  IndexInfo info;
  KnnIndexPtr index;
  ValuePtr points;
  // Null unless `info.has_ids`.
  ValuePtr ids;
};

// A job that builds an index of `points`. `ids` may be null.
absl::StatusOr<Job> MakeIndexJob(ValuePtr points, ValuePtr ids, const IndexOptions& options);
// What such a job made, with no name or generation yet.
BuiltIndex IndexFromJob(const Job& job, const IndexOptions& options);

}  // namespace clserve
