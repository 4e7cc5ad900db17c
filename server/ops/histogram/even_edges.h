// The two ways to divide a range into equal bins.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "common/exact_number.h"

namespace clserve::histogram {

// A double holds every integer up to this magnitude.
inline constexpr ExactNumber kLastDenseDouble = 0x1p53L;

// numpy.linspace, one edge at a time.
class EvenEdges {
 public:
  EvenEdges(ExactNumber low, ExactNumber high, int64_t bins)
      : low_(static_cast<double>(low)),
        high_(static_cast<double>(high)),
        bins_(bins),
        step_((high_ - low_) / static_cast<double>(bins)) {}

  double step() const { return step_; }
  // Whether the bins are so much wider than any rounding that the edges surely increase, and
  // scaling each gives nearly its own number.
  bool AreFarApart() const {
    const double rounding = 0x1p-40 * std::max(std::fabs(low_), std::fabs(high_)) + 0x1p-1000;
    return step_ >= rounding && step_ <= 0x1p1000;
  }
  double operator[](int64_t i) const {
    return i == bins_ ? high_ : static_cast<double>(i) * step_ + low_;
  }

 private:
  double low_;
  double high_;
  int64_t bins_;
  double step_;
};

// Edges from `low` to `high` at the first integer of each equal bin, in exact arithmetic.
class EvenIntegerEdges {
 public:
  EvenIntegerEdges(ExactNumber low, ExactNumber high, int64_t bins)
      : least_(static_cast<__int128>(std::ceil(low))),
        range_(static_cast<__int128>(std::floor(high)) - least_),
        bins_(bins) {}

  ExactNumber operator[](int64_t i) const {
    const __int128 edge = least_ + (i * range_ + bins_ - 1) / bins_;
    return static_cast<ExactNumber>(edge);
  }

 private:
  __int128 least_;
  __int128 range_;
  int64_t bins_;
};

}  // namespace clserve::histogram
