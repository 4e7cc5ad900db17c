// Chooses between the k-d tree and brute force. The rest of k-NN reaches both through this file.
#pragma once

#include "server/ops/knn/searcher.h"
#include "server/ops/knn/tree_supply.h"

namespace clserve::knn {

// The searcher that `options` ask for, or one that chooses for each task.
std::unique_ptr<Searcher> MakeSearcher(const Space& space, const IndexOptions& options,
                                       SearcherUse use);

// Predicts, to within a factor of a few, the device time for `m` queries among `n` points. `built`
// says that Searcher::Build has run. Otherwise building counts too, and `m` may be 0.
double SearcherSeconds(const DeviceFacts& facts, const Space& space, const IndexOptions& options,
                       int64_t n, int64_t m, int64_t k, bool built);

// The same for a built searcher, when a bitmap leaves only `eligible` of the points. `is_filtered`
// says that a filter made the bitmap, and not deletions alone. `spare_tree` is from
// Searcher::FindSpareTree.
double SecondsWithBitmap(const DeviceFacts& facts, const Space& space, const IndexOptions& options,
                         int64_t n, int64_t eligible, int64_t m, int64_t k, bool is_filtered,
                         const MeasuredTree* spare_tree);

}  // namespace clserve::knn
