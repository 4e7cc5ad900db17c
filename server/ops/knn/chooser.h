// The choice between the k-d tree and brute force. The rest of k-NN reaches both through these.
#pragma once

#include "server/ops/knn/searcher.h"

namespace clserve::knn {

// The searcher that `options` ask for, or one that chooses for each task. `reused` is false if it
// will serve one search on one queue, whose first task must then pay for all that is built.
SearcherPtr MakeSearcher(Rows points, const IndexOptions& options, bool reused);

Footprint SearcherFootprint(const DeviceFacts& facts, const Space& space,
                            const IndexOptions& options, int64_t k);

// Device time for `m` queries among `n` points, to within a few times. `built` says that
// Searcher::Build has run; otherwise building counts too, and `m` may be 0.
double SearcherSeconds(const DeviceFacts& facts, const Space& space, const IndexOptions& options,
                       int64_t n, int64_t m, int64_t k, bool built);

}  // namespace clserve::knn
