#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>

namespace clserve::knn {

// What searches through pools have learnt of how many rows they measure for each neighbour.
// Thread-safe.
class PooledInflation {
 public:
  double value() const { return value_; }

  // A search of this many `queries` has `measured` it.
  void Note(double measured, int64_t queries) {
    const auto weight = static_cast<double>(queries);
    value_ = std::lerp(value(), measured, weight / (weight + kRememberedQueries));
  }
  // A search has done without pools. They are tried again in the end, since other queries may suit
  // them better.
  void NoteUnused() { value_ = std::max(kDecay * value(), std::min(value(), kUsual)); }

 private:
  // A little above that of int8, on a hundred million rows of normal data.
  static constexpr double kUsual = 4;
  static constexpr double kDecay = 0.97;
  // The past weighs as much as this many queries, so that a few unlucky ones change it little.
  static constexpr double kRememberedQueries = 8;

  std::atomic<double> value_ = kUsual;
};

}  // namespace clserve::knn
