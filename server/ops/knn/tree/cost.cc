#include "server/ops/knn/tree/cost.h"

#include <algorithm>
#include <cmath>

#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/tree/walk.h"

namespace clserve::knn {
namespace {

// From this size on, lists in local memory leave room for fewer teams on a GPU's compute unit.
constexpr double kRoomyListBytes = 6000;
// A list in global memory is this much slower for its team.
constexpr double kGlobalListFactor = 3;
// Up to this size the points stay in a CPU core's own cache, and a walk takes this share of the
// time.
constexpr size_t kCoreCacheBytes = 512 * kKiB;
constexpr double kCachedWalkFactor = 0.7;

// A walk that prunes nothing visits the boxes as well as the points.
double VisitsOfWholeTree(int64_t n) { return 1.07 * n + 64; }

// With normal data, the hardest of `m` queries exceeds the mean visits by this many times as many.
double UsualExcess(int64_t m) { return std::min(std::log2(std::max<int64_t>(m, 1)) / 3, 3.0); }

}  // namespace

// The formulas are fitted to counts for normal data, with d from 4 to 16 and n from 2^14 to 2^21.
Pruning Pruning::OfNormalData(const DeviceFacts& facts, int64_t d) {
  return Pruning(LanesOf(facts) * (12 + 0.75 * std::pow(2.12, std::min<int64_t>(d, 64))));
}

Pruning Pruning::Measured(int64_t n, VisitSummary visits) {
  const double walking = visits.all - visits.measuring;
  const double root = 1 / std::sqrt(walking) - 1 / std::sqrt(VisitsOfWholeTree(n));
  Pruning pruning(std::pow(std::max(root, 1e-9), -2));
  pruning.least_measuring_ = visits.least_measuring;
  pruning.measuring_per_visit_ = (visits.measuring - visits.least_measuring) / walking;
  return pruning;
}

double Pruning::Visits(int64_t n, int64_t k) const {
  const double root_of_k = std::sqrt(static_cast<double>(k) / kMeasuredK);
  const double plateau = plateau_ * root_of_k + 2.0 * k;
  const double walking = std::pow(1 / std::sqrt(plateau) + 1 / std::sqrt(VisitsOfWholeTree(n)), -2);
  return walking * (1 + measuring_per_visit_) + least_measuring_ * root_of_k;
}

double TreeBuildSeconds(const DeviceFacts& facts, const Space& space, int64_t n) {
  const TreeCosts costs = TreeCostsOf(facts, space);
  const double levels = std::log2(1 + n / 32.0);
  // One launch splits the last six or so.
  const double launches = costs.build_launches + std::max(0.0, levels - 6) * costs.level_launches;
  return launches +
         n * (levels * costs.key + costs.placing.Of(space.row_bytes())) / facts.compute_units;
}

double RefitSeconds(const DeviceFacts& facts, const Space& space, int64_t n) {
  const TreeCosts costs = TreeCostsOf(facts, space);
  return costs.search_launches + n * costs.refitting.Of(space.row_bytes()) / facts.compute_units;
}

double WalkSeconds(const DeviceFacts& facts, const Space& space, int64_t n, int64_t m, int64_t k,
                   double visits, double unevenness) {
  const TreeCosts costs = TreeCostsOf(facts, space);
  const double list_bytes = facts.is_cpu ? 0 : ListBytes(facts, space, k);
  const double crowding =
      std::max(1.0, std::min<double>(list_bytes, facts.local_bytes) / kRoomyListBytes);
  const double start = WalksSolo(facts, space, m, k) ? 0 : costs.query;
  const bool cached = facts.is_cpu && n * space.row_bytes() <= kCoreCacheBytes;
  const double busy = (cached ? kCachedWalkFactor : crowding) *
                      (start + visits * costs.visit.Of(space.row_bytes()) + k * costs.neighbour);
  // The search ends with its slowest query, which is slower the more there are.
  const double spread = 1 + unevenness * UsualExcess(m);
  const double most_visits = std::min(visits * spread, VisitsOfWholeTree(n));
  const double keeping =
      k * costs.lone_neighbour * (list_bytes > facts.local_bytes ? kGlobalListFactor : 1);
  const double slowest = most_visits * costs.lone_visit.Of(space.row_bytes()) + keeping;
  return costs.search_launches + busy * (m - 1) / facts.compute_units + slowest;
}

double UnevennessOf(const VisitSummary& visits, int64_t m) {
  return m > 1 ? std::max(1.0, (visits.most / visits.all - 1) / UsualExcess(m)) : 1;
}

double VisitSeconds(const DeviceFacts& facts, const Space& space, int64_t m) {
  const TreeCosts costs = TreeCostsOf(facts, space);
  return costs.visit.Of(space.row_bytes()) * m / facts.compute_units +
         costs.lone_visit.Of(space.row_bytes());
}

int64_t VisitsPerMeasuredRow(const DeviceFacts& facts, const Rows& full_rows,
                             const Space& short_space) {
  const TreeCosts costs = TreeCostsOf(facts, short_space);
  return std::llround(costs.measuring.Of(full_rows.space.row_bytes()) /
                      costs.visit.Of(short_space.row_bytes()));
}

}  // namespace clserve::knn
