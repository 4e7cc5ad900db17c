#pragma once

#include <optional>

#include "common/options.h"
#include "server/ops/knn/segments/snapshot.h"
#include "server/ops/operation.h"

namespace clserve {

// Checked points, with whatever each device has built to search them. Thread-safe.
class KnnIndex;
using KnnIndexPtr = std::shared_ptr<KnnIndex>;

// The Outcome::details of a search.
struct KnnReport {
  Algorithm algorithm = Algorithm::kBruteForce;
  // Queries that the algorithm could not narrow down, and that a slower scan finished.
  int64_t rescanned_queries = 0;
};

// Inputs: points, then ids if there are any. Outputs: the same, as the index keeps them.
// Details: a KnnIndexPtr.
absl::StatusOr<OperationPtr> MakeIndexBuild(const TensorSpec& points,
                                            const std::optional<TensorSpec>& ids,
                                            const IndexOptions& options);

// Checks the values of the segments that have not been checked, and builds on the device what
// searches will need. It has no inputs and no outputs. A search does the same for itself, so this
// is for refusing bad points at once and for making the first search as fast as the rest.
OperationPtr MakeIndexLoad(SnapshotPtr snapshot);

// Inputs: queries. Outputs: indices, distances.
absl::StatusOr<OperationPtr> MakeIndexSearch(const SnapshotPtr& snapshot, const TensorSpec& queries,
                                             const KnnOptions& options);

// Inputs: queries. Outputs: indices, distances.
absl::StatusOr<OperationPtr> MakeIndexSearch(KnnIndexPtr index, const TensorSpec& queries,
                                             const KnnOptions& options);

// A search of points that are used once. Inputs: points, queries. Outputs: indices, distances.
absl::StatusOr<OperationPtr> MakePointsSearch(const TensorSpec& points,
                                              const IndexOptions& index_options,
                                              const TensorSpec& queries, const KnnOptions& options);

}  // namespace clserve
