// Predicts and measures how long a search takes with a tree and by brute force.
#pragma once

#include <algorithm>

#include "server/ops/knn/brute_force/brute_force.h"
#include "server/ops/knn/tree/cost.h"
#include "server/ops/knn/tree/tree.h"

namespace clserve::knn {

// An index is made ready for single queries and for batches of this size.
inline constexpr int64_t kLargeBatch = 1 << 16;

// Predicted times for `m` queries among `n` points.
struct Workload {
  double BruteForceSeconds(bool built) const {
    return knn::BruteForceSeconds(facts, space, n, m, k, built);
  }
  double BuildSeconds() const { return TreeBuildSeconds(facts, space, n); }
  double RefitSeconds() const { return knn::RefitSeconds(facts, space, n); }
  double WalkSeconds(double visits) const {
    return knn::WalkSeconds(facts, space, n, m, k, visits);
  }
  double WalkSeconds(const Pruning& pruning) const { return WalkSeconds(pruning.Visits(n, k)); }

  // Enough visits that a walk which prunes well is never cut short.
  int64_t LeastVisitBudget() const { return 4096 + 16 * k; }
  // A query gives up and goes to brute force after this many visits, which cost twice as much as
  // brute force does.
  int64_t VisitBudget() const {
    return LeastVisitBudget() +
           static_cast<int64_t>(2 * BruteForceSeconds(false) / VisitSeconds(facts, space, m));
  }

  // The same search with only the few trial queries that measure a tree.
  Workload OfProbe() const {
    return {facts, space, n, std::min<int64_t>(n, facts.is_cpu ? 32 : 256), k};
  }
  // The same search among the points of a sample tree.
  Workload OfSample() const {
    const int64_t size = std::clamp<int64_t>(n / (facts.is_cpu ? 32 : 128), 2048, 1 << 16);
    return {facts, space, std::min(size, n), m, k};
  }

  const DeviceFacts& facts;
  const Space& space;
  int64_t n;
  int64_t m;
  int64_t k;
};

// Walks the tree with a sample of `queries`, and returns their mean visits. Waits for the queue.
absl::StatusOr<double> ProbeVisits(CommandQueue& queue, const Tree& tree, const Rows& queries,
                                   const Workload& work, double limit, int64_t budget);

struct MeasuredTree {
  size_t bytes() const { return tree.bytes(); }

  Tree tree;
  Pruning pruning;
};

// Builds a tree, and measures its pruning by searching for the neighbours of some of the points,
// each of which also finds itself. Unless `to_the_end`, these walks give up where all searches do.
absl::StatusOr<MeasuredTree> BuildAndMeasure(CommandQueue& queue, const Rows& points,
                                             const IndexOptions& options, bool to_the_end);

}  // namespace clserve::knn
