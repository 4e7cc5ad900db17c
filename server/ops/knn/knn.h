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
// Outputs, in order: the neighbours' indices; their distances; their sums, if `options` ask for
// them; the own rows' indices, if those are the queries; and for an index `with_positions`, the
// neighbours' positions, as a RowLocator takes them. A missing neighbour is -1.
absl::StatusOr<OperationPtr> MakeKnn(const knn::Corpus& corpus, const TensorSpec& queries,
                                     const KnnOptions& options, bool with_positions = false);

// Checks the values of a snapshot's segments, and builds on the device what searches will need. It
// has no inputs and no outputs. A search builds for itself what the device lacks, so this is for
// refusing bad points and for making the first search as fast as the rest.
//
// With `start_an_index`, it also refuses rows that are all too small to tell apart. Other rows are
// never refused for that, since an index must open whatever has been deleted from it.
OperationPtr MakeIndexLoad(SnapshotPtr snapshot, bool start_an_index);
// Refuses what MakeIndexLoad does, but only streams the rows through the device and builds nothing.
OperationPtr MakeIndexCheck(SnapshotPtr snapshot, bool start_an_index);

}  // namespace clserve
