#include "server/ops/arithmetic/scale.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace clserve::arithmetic {
namespace {

using Uint128 = unsigned __int128;

constexpr int64_t kMaxDenominator = 65535;
// The greatest power of two that is such a denominator.
constexpr double kMaxBinaryDenominator = 32768;

struct Fraction {
  Uint128 numerator;
  Uint128 denominator;
};

// The fraction with the least denominator from `low` to `high`, both included and above 0. Its
// continued fraction is the part that theirs share, and then the least whole number between them.
Fraction SimplestBetween(Fraction low, Fraction high) {
  const Uint128 whole = low.numerator / low.denominator;
  const Uint128 low_rest = low.numerator - whole * low.denominator;
  const Uint128 high_rest = high.numerator - whole * high.denominator;
  if (low_rest == 0) return {whole, 1};
  if (high_rest >= high.denominator) return {whole + 1, 1};
  const Fraction inverse =
      SimplestBetween({high.denominator, high_rest}, {low.denominator, low_rest});
  return {whole * inverse.numerator + inverse.denominator, inverse.numerator};
}

// The n for which 2^-n is half of the last bit of `value`.
int HalfBitOf(double value) { return std::numeric_limits<double>::digits - std::ilogb(value); }

// For a `value` that is a multiple of 2^-bits.
Fraction FractionOf(double value, int bits) {
  return {static_cast<Uint128>(std::ldexp(value, bits)), Uint128{1} << bits};
}

Scale FromFraction(int64_t numerator, int64_t denominator) {
  return {static_cast<double>(numerator) / static_cast<double>(denominator), numerator,
          denominator};
}

}  // namespace

Scale Scale::MeantBy(double scale) {
  if (scale < 1.0 / kMaxDenominator || std::fmod(scale, 1 / kMaxBinaryDenominator) == 0) {
    return {scale};
  }
  // The numbers that round to `scale` lie within half of its last bit.
  const auto [halves, unit] = FractionOf(scale, HalfBitOf(scale));
  const Fraction simplest = SimplestBetween({halves - 1, unit}, {halves + 1, unit});
  if (simplest.denominator > kMaxDenominator) return {scale};
  return FromFraction(static_cast<int64_t>(simplest.numerator),
                      static_cast<int64_t>(simplest.denominator));
}

Scale Scale::OverPowerOfTwo(int exponent) const {
  return {std::ldexp(value, -exponent), numerator, denominator << exponent};
}

Scale Scale::AtMost(double limit) const { return value >= limit ? Scale{limit} : *this; }

Scale Scale::Modulo(double modulus) const {
  if (!is_fraction()) return {std::fmod(value, modulus)};
  return FromFraction(numerator % (static_cast<int64_t>(modulus) * denominator), denominator);
}

double LeastDenominatorBetween(double a, double b) {
  const auto [low, high] = std::minmax(a, b);
  const int bits = HalfBitOf(low);
  return static_cast<double>(
      SimplestBetween(FractionOf(low, bits), FractionOf(high, bits)).denominator);
}

}  // namespace clserve::arithmetic
