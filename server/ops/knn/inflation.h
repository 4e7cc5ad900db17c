// How searches learn an inflation: how many times more points they measure than they would with an
// exact screen.
#pragma once

#include <algorithm>
#include <cmath>

namespace clserve::knn {

// The running average, after a search of this many `queries` has `measured` it.
inline double InflationAfterUse(double before, double measured, double queries) {
  // The past weighs as much as this many queries, so that a few unlucky ones change it little.
  constexpr double kRememberedQueries = 8;
  return std::lerp(before, measured, queries / (queries + kRememberedQueries));
}

// After a search has gone another way. The figure falls toward the `usual` one, so that this way is
// tried again in the end, since other queries may suit it better.
inline double InflationAfterDisuse(double before, double usual) {
  constexpr double kDecay = 0.97;
  return std::max(kDecay * before, std::min(before, usual));
}

}  // namespace clserve::knn
