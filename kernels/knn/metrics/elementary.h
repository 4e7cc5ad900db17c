// The elementary functions that metrics need. Those of drivers and C libraries differ in their last
// bits, so these use only operations that IEEE 754 defines exactly, and give the same bits on the
// host and on every device. Each is a Taylor series, within a few units in the last place.
#pragma once

#include "kernels/shared.h"

#ifdef __cplusplus
#include <bit>
#include <cmath>
#endif

BEGIN_SHARED(clserve::knn)

// A series is unrolled so that its coefficients become constants.
#ifdef __cplusplus
// NOLINTNEXTLINE(bugprone-macro-parentheses): `n` is the name of the loop's variable.
#define FOR_EACH_TERM(n, terms) _Pragma("GCC unroll 32") for (int n = (terms); n > 0; --n)
using std::fma, std::rint, std::sqrt;
inline uint64_t BitsOfDouble(double x) { return std::bit_cast<uint64_t>(x); }
inline double DoubleOfBits(uint64_t bits) { return std::bit_cast<double>(bits); }
#else
#define FOR_EACH_TERM(n, terms) _Pragma("unroll") for (int n = (terms); n > 0; --n)
#define BitsOfDouble as_ulong
#define DoubleOfBits as_double
#endif

// The nearest doubles, and what they leave out.
#define HALF_PI 0x1.921fb54442d18p+0
#define HALF_PI_REST 0x1.1a62633145c07p-54
#define HALF_PI_LAST (-0x1.f1976b7ed8fbcp-110)
#define LOG_OF_2 0x1.62e42fefa39efp-1
#define LOG_OF_2_REST 0x1.abc9e3b39803fp-56
#define RADIANS_PER_DEGREE 0x1.1df46a2529d39p-6
#define DEGREES_PER_RADIAN 0x1.ca5dc1a63c1f8p+5

// log(1 + x), for x from -1/2 to 1, as 2 atanh(x / (2 + x)).
SHARED_FUNCTION double LogOfOnePlus(double x) {
  const double s = x / (2 + x);
  const double square = s * s;
  double series = 0;
  FOR_EACH_TERM(n, 16) series = fma(series, square, 2.0 / (2 * n + 1));
  return fma(s * square, series, 2 * s);
}

// For a normal x > 0. Smaller ones, and 0, give about -709.
SHARED_FUNCTION double Log(double x) {
  // x is 2^exponent times a number from 3/4 to 3/2.
  const uint64_t bits = BitsOfDouble(x);
  const int64_t exponent = (int64_t)(bits - BitsOfDouble(0.75)) >> 52;
  const double scaled = DoubleOfBits(bits - ((uint64_t)exponent << 52));
  return fma((double)(int32_t)exponent, LOG_OF_2, LogOfOnePlus(scaled - 1));
}

// exp(x) - 1, for x of a size up to log(2).
SHARED_FUNCTION double ExpMinusOne(double x) {
  double series = 0;
  double coefficient = 1 / 6402373705728000.0;  // 1 / 18!
  FOR_EACH_TERM(n, 16) {
    coefficient *= n + 2;
    series = fma(series, x, coefficient);
  }
  return fma(x * x, series, x);
}

// For x of a size up to 700.
SHARED_FUNCTION double Exp(double x) {
  // Adding this rounds to a whole number, and leaves that in the low bits.
  const double shifted = fma(x, 1 / LOG_OF_2, 0x1.8p52);
  const double exponent = shifted - 0x1.8p52;
  const double rest = fma(-exponent, LOG_OF_2_REST, fma(-exponent, LOG_OF_2, x));
  return DoubleOfBits(BitsOfDouble(1 + ExpMinusOne(rest)) + (BitsOfDouble(shifted) << 52));
}

// (a^p + b^p)^(1/p), for a, b >= 0 and p from 1 to 2^60. Only the ratio of the smaller to the
// larger is raised to a power, so nothing overflows or vanishes. The result is at least the larger,
// and its relative error is below 2^-49.
SHARED_FUNCTION double JoinNorms(double a, double b, double p) {
  const double larger = a < b ? b : a;
  const double smaller = a < b ? a : b;
  const double exponent = p * Log(smaller < larger ? smaller / larger : 1);
  // A power below exp(-60) is lost in the last rounding, whatever it is.
  const double power = Exp(exponent < -60 ? -60 : exponent);
  return fma(larger, ExpMinusOne(LogOfOnePlus(power) / p), larger);
}

SHARED_STRUCT(SineAndCosine) {
  double sine;
  double cosine;
};

// For an angle of a size up to 10^9. In degrees, the multiples of 90 are exact.
SHARED_FUNCTION SineAndCosine SinCos(double angle, bool in_degrees) {
  const double quarters = rint(angle * (in_degrees ? 1 / 90.0 : 1 / HALF_PI));
  const double x = in_degrees ? fma(-quarters, 90.0, angle) * RADIANS_PER_DEGREE
                              : fma(-quarters, HALF_PI_LAST,
                                    fma(-quarters, HALF_PI_REST, fma(-quarters, HALF_PI, angle)));
  double sine = 1;
  double cosine = 1;
  FOR_EACH_TERM(n, 9) {
    sine = fma(x * x * (-1.0 / (2 * n * (2 * n + 1))), sine, 1.0);
    cosine = fma(x * x * (-1.0 / (2 * n * (2 * n - 1))), cosine, 1.0);
  }
  sine *= x;
  const int64_t turn = (int64_t)quarters;
  const double sign = (turn & 2) != 0 ? -1 : 1;
  const bool swaps = (turn & 1) != 0;
  const SineAndCosine result = {sign * (swaps ? cosine : sine), sign * (swaps ? -sine : cosine)};
  return result;
}

// asin(x), for x from 0 to 1/2. Every term is positive, so the result never falls as x grows, nor
// where more terms are taken.
SHARED_FUNCTION double AsinOfSmall(double x) {
#define ASIN_RATIO(n) ((2.0 * (n)-1) * (2 * (n)-1) / (2 * (n) * (2 * (n) + 1)))
  const double square = x * x;
  double series = 1;
  if (x > 1 / 16.0) {
    FOR_EACH_TERM(n, 18) series = fma(square * ASIN_RATIO(n + 6), series, 1.0);
  }
  FOR_EACH_TERM(n, 6) series = fma(square * ASIN_RATIO(n), series, 1.0);
  return x * series;
#undef ASIN_RATIO
}

// For x from 0 to 1. It never falls as x grows.
SHARED_FUNCTION double Asin(double x) {
  const double small = AsinOfSmall(x <= 0.5 ? x : sqrt((1 - x) / 2));
  return x <= 0.5 ? small : fma(-2.0, small, HALF_PI) + HALF_PI_REST;
}

END_SHARED
