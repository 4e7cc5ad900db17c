// Predictions of the k-d tree's work and time. Visits are as in walk.h.
#pragma once

#include <cstdint>

#include "server/opencl/device_facts.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

// Sums up the VisitCounts of some queries.
struct VisitSummary {
  // The means.
  double all = 0;
  double measuring = 0;
  // What the luckiest query spent on measuring.
  double least_measuring = 0;
  // The visits of the hardest query.
  double most = 0;
};

// How well a tree prunes a kind of data. From one measurement it predicts the visits for any
// number of such points and any k.
class Pruning {
 public:
  // The k of every measurement.
  static constexpr int64_t kMeasuredK = 10;

  // For normally distributed points in `d` dimensions. Real data prunes at least as well.
  static Pruning OfNormalData(const DeviceFacts& facts, int64_t d);
  // From the mean `visits` that queries made among `n` points.
  static Pruning Measured(int64_t n, VisitSummary visits);

  // The mean visits of a query for its `k` nearest among `n` points.
  double Visits(int64_t n, int64_t k) const;

 private:
  explicit Pruning(double plateau) : plateau_(plateau) {}

  // The visits at which a query levels off as the points grow in number.
  double plateau_;
  // With short rows, further visits stand for measuring full ones. Any query needs some to find its
  // k best, and the rest grow in proportion to its other visits.
  double least_measuring_ = 0;
  double measuring_per_visit_ = 0;
};

double TreeBuildSeconds(const DeviceFacts& facts, const Space& space, int64_t n);
double RefitSeconds(const DeviceFacts& facts, const Space& space, int64_t n);

// The time for `m` queries among `n` points, if they make `visits` on average. `unevenness` says
// how far the hardest queries exceed that mean, as a multiple of how far they do with normal data.
double WalkSeconds(const DeviceFacts& facts, const Space& space, int64_t n, int64_t m, int64_t k,
                   double visits, double unevenness);

// That `unevenness`, from the visits of `m` queries. It is at least 1.
double UnevennessOf(const VisitSummary& visits, int64_t m);

// What it adds to a search of `m` queries to let each make one more visit.
double VisitSeconds(const DeviceFacts& facts, const Space& space, int64_t m);

// How many visits in a tree of short rows, which are in `short_space`, take as long as measuring
// one of the `full_rows`.
int64_t VisitsPerMeasuredRow(const DeviceFacts& facts, const Rows& full_rows,
                             const Space& short_space);

}  // namespace clserve::knn
