// Predicts and measures how long a search takes with a tree and by brute force.
#pragma once

#include <algorithm>

#include "server/ops/knn/brute_force/brute_force.h"
#include "server/ops/knn/recent_predictions.h"
#include "server/ops/knn/tree/cost.h"
#include "server/ops/knn/tree/tree.h"

namespace clserve::knn {

// An index is made ready for single queries and for batches of this size.
inline constexpr int64_t kLargeBatch = 1 << 16;

struct MeasuredTree {
  size_t bytes() const { return tree.bytes(); }

  Tree tree;
  Pruning pruning;
  // As WalkSeconds takes it.
  double unevenness = 1;
};

using TreePtr = std::shared_ptr<const MeasuredTree>;

// Predicted times for `m` queries among `n` points.
struct Workload {
  // By n, m, k and whether the screen is built.
  using Predictions = RecentPredictions<int64_t, int64_t, int64_t, bool>;

  double BruteForceSeconds(bool built) const {
    const auto predict = [&] { return knn::BruteForceSeconds(facts, space, n, m, k, built); };
    return by_brute_force != nullptr ? by_brute_force->Get({n, m, k, built}, predict) : predict();
  }
  double BuildSeconds() const {
    return ShorteningSeconds(n) + TreeBuildSeconds(facts, TreeSpace(), n);
  }
  double RefitSeconds() const { return knn::RefitSeconds(facts, TreeSpace(), n); }
  double WalkSeconds(double visits) const {
    return ShorteningSeconds(m) + knn::WalkSeconds(facts, TreeSpace(), n, m, k, visits, unevenness);
  }
  double WalkSeconds(const Pruning& pruning) const { return WalkSeconds(pruning.Visits(n, k)); }
  // What it adds to let each of some `queries` make one more visit.
  double VisitSeconds(int64_t queries) const {
    return knn::VisitSeconds(facts, TreeSpace(), queries);
  }
  double ShorteningSeconds(int64_t rows) const;

  // Enough visits that a walk which prunes well is never cut short.
  int64_t LeastVisitBudget() const { return 4096 + 16 * k; }
  // A query gives up and goes to brute force after this many visits, which cost twice as much as
  // brute force does, with the building of its screen unless it `has_screen`.
  int64_t VisitBudget(bool has_screen = false) const {
    return LeastVisitBudget() +
           static_cast<int64_t>(2 * BruteForceSeconds(has_screen) / VisitSeconds(m));
  }

  Workload OfQueries(int64_t count) const {
    return {facts, space, n, count, k, width, unevenness, by_brute_force};
  }
  // The same search with only the few trial queries that measure a tree.
  Workload OfProbe() const { return OfQueries(std::min<int64_t>(n, facts.is_cpu ? 32 : 256)); }
  // The same search among the points of a sample tree.
  Workload OfSample() const {
    const int64_t size = std::clamp<int64_t>(n / (facts.is_cpu ? 32 : 128), 2048, 1 << 16);
    return {facts, space, std::min(size, n), m, k, width};
  }
  // The same search in a tree of short rows.
  Workload OfWidth(int64_t short_width) const { return {facts, space, n, m, k, short_width}; }
  // The same search in a tree that is built.
  Workload In(const MeasuredTree& built) const {
    return {facts,
            space,
            n,
            m,
            k,
            built.tree.shortener ? built.tree.space.d : 0,
            built.unevenness,
            by_brute_force};
  }

  Space TreeSpace() const { return width > 0 ? ShortSpace(space, width) : space; }

  const DeviceFacts& facts;
  const Space& space;
  int64_t n;
  int64_t m;
  int64_t k;
  // The coordinates of the tree's short rows, or 0 if it has the full ones.
  int64_t width = 0;
  double unevenness = 1;
  // Unless null, the times of earlier workloads with the same facts and space.
  Predictions* by_brute_force = nullptr;
};

// Walks the tree with a sample of `queries`, and sums up their visits. Waits for the queue.
absl::StatusOr<VisitSummary> ProbeVisits(CommandQueue& queue, const Tree& tree,
                                         const Points& points, const Rows& queries,
                                         const Workload& work, double limit, int64_t budget);

// Builds a tree, of short rows unless `axes` is null. Then it measures the pruning by searching for
// the neighbours of some of the points, each of which also finds itself. Unless `to_the_end`, these
// walks give up where all searches do.
absl::StatusOr<MeasuredTree> BuildAndMeasure(CommandQueue& queue, const Rows& points,
                                             const Axes* axes, const IndexOptions& options,
                                             bool to_the_end);

}  // namespace clserve::knn
