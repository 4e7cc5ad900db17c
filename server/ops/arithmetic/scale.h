// What the scale of an integer product means, as docs/reference/multiply.md defines it.
#pragma once

#include <cstdint>

namespace clserve::arithmetic {

// A number that is not negative: either a float64 or a fraction.
struct Scale {
  // A float64 that is the nearest to p/q, with q up to 65,535, means that fraction. Where several
  // fit, it means the one that it equals, or else the one with the least q.
  static Scale MeantBy(double scale);

  bool is_fraction() const { return denominator != 0; }

  Scale OverPowerOfTwo(int exponent) const;
  // The scale capped at `limit`, and its remainder by `modulus`. Each argument is a whole number of
  // at most 2^32.
  Scale AtMost(double limit) const;
  Scale Modulo(double modulus) const;

  // The scale itself, or the float64 nearest to the fraction.
  double value = 0;
  // Both are 0 unless the scale is a fraction that no float64 equals.
  int64_t numerator = 0;
  int64_t denominator = 0;
};

// The least denominator of any fraction between `a` and `b`, which may come in either order. Both
// are from 2^-64 to 2^32, and within a factor of two of each other.
double LeastDenominatorBetween(double a, double b);

}  // namespace clserve::arithmetic
