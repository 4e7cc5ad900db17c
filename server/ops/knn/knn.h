// The k-NN operations. docs/internals/architecture.md has a map of the folders below this one.
#pragma once

#include "common/options.h"
#include "server/ops/knn/corpus.h"
#include "server/ops/operation.h"

namespace clserve {

// The Outcome::details of a search.
struct KnnReport {
  // Adds what was reported of other queries or other rows, except for `parts`.
  void Include(const KnnReport& other) {
    if (other.algorithm == Algorithm::kKdTree) algorithm = other.algorithm;
    rescanned_queries += other.rescanned_queries;
  }

  // The tree if any query walked one.
  Algorithm algorithm = Algorithm::kBruteForce;
  // Queries that the algorithm could not narrow down, and that a slower scan finished.
  int64_t rescanned_queries = 0;
  // How many devices each searched a share of the rows.
  int parts = 1;
};

// Inputs: the points, unless the corpus is an index, and the queries, unless they are its own rows.
// `queries` is then ignored.
//
// Outputs: indices; distances; any sums or, for own rows, their indices; and for an index
// `with_positions`, where each neighbour is for a RowLocator, or -1.
absl::StatusOr<OperationPtr> MakeKnn(const knn::Corpus& corpus, const TensorSpec& queries,
                                     const KnnOptions& options, bool with_positions = false);

// Checks the values of a snapshot's segments, and builds on the device what searches will need. It
// has no inputs and no outputs. A search builds for itself what the device lacks, so this is for
// refusing bad points and for making the first search as fast as the rest.
//
// If the rows `start_an_index`, it also refuses them if they are all too small to tell apart. Other
// rows are never refused for that, since an index must open whatever has been deleted from it.
OperationPtr MakeIndexLoad(SnapshotPtr snapshot, bool start_an_index);
// Refuses the same rows, but they only pass through the device, which keeps nothing of them.
OperationPtr MakeIndexCheck(SnapshotPtr snapshot, bool start_an_index);

}  // namespace clserve
