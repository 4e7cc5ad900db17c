#pragma once

#include <atomic>
#include <cstdint>

#include "server/ops/knn/inflation.h"

namespace clserve::knn {

// What searches through pools have learnt of how many rows they measure for each neighbour.
// Thread-safe.
class PooledInflation {
 public:
  double value() const { return value_; }

  // A search of this many `queries` has `measured` it.
  void Note(double measured, int64_t queries) {
    value_ = InflationAfterUse(value(), measured, static_cast<double>(queries));
  }
  // A search has done without pools.
  void NoteUnused() { value_ = InflationAfterDisuse(value(), kUsual); }

 private:
  // A little above that of int8, on a hundred million rows of normal data.
  static constexpr double kUsual = 4;

  std::atomic<double> value_ = kUsual;
};

}  // namespace clserve::knn
