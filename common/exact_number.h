// Numbers that may be either a float64 or a 64-bit integer, such as the edges of a histogram.
#pragma once

#include <cmath>
#include <limits>

namespace clserve {

// Holds every double, int64_t and uint64_t without rounding.
using ExactNumber = long double;
static_assert(std::numeric_limits<ExactNumber>::digits >= 64);

// The wire carries such a number as the nearest double and this remainder, whose sum it is. The
// remainder is 0 for all but the integers beyond 2^53 that a double cannot hold.
inline double RemainderOf(ExactNumber number) {
  return std::isfinite(number) ? static_cast<double>(number - static_cast<double>(number)) : 0;
}

}  // namespace clserve
