// Predictions of the k-d tree's work and time. Visits are as in walk.h.
#pragma once

#include <cstdint>

#include "server/opencl/device_facts.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

// The mean of some queries' VisitCounts.
struct MeanVisits {
  double all = 0;
  double measuring = 0;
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
  static Pruning Measured(int64_t n, MeanVisits visits);

  // The mean visits of a query for its `k` nearest among `n` points.
  double Visits(int64_t n, int64_t k) const;

 private:
  explicit Pruning(double plateau, double measuring = 0)
      : plateau_(plateau), measuring_(measuring) {}

  // The visits at which a query levels off as the points grow in number.
  double plateau_;
  // With short rows, the further visits that stand for measuring full ones, over the root of the
  // others.
  double measuring_;
};

double TreeBuildSeconds(const DeviceFacts& facts, const Space& space, int64_t n);
double RefitSeconds(const DeviceFacts& facts, const Space& space, int64_t n);

// The time for `m` queries among `n` points, if they make `visits` on average.
double WalkSeconds(const DeviceFacts& facts, const Space& space, int64_t n, int64_t m, int64_t k,
                   double visits);

// What it adds to a search of `m` queries to let each make one more visit.
double VisitSeconds(const DeviceFacts& facts, const Space& space, int64_t m);

// How many visits in a tree of short rows, which are in `short_space`, take as long as measuring
// one of the `full_rows`.
int64_t VisitsPerMeasuredRow(const DeviceFacts& facts, const Rows& full_rows,
                             const Space& short_space);

}  // namespace clserve::knn
