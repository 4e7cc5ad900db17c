// Rounds a product to an int that saturates, or wraps, to the same OUT as the true result does.
// METHOD is the quickest way to it that is exact for this call's types and scale.
// server/ops/arithmetic/rule.cc proves that, and defines these macros where they apply:
//
//   SNAPS_TO_TIES    The scale is a fraction that gives ties, which its rounded value would miss.
//   MAY_EXCEED_INT   With BY_DOUBLE, a result may not fit an int.
//   SCALES_A_FACTOR  With BY_DOUBLE, a double holds a factor times the scale, but not the product.

#include "kernels/arithmetic/rule.h"

#define UNSCALED 0
#define BY_FLOAT 1
#define BY_DOUBLE 2
#define BY_LONG 3

#define TO(type, value) CONCAT(convert_, WIDE(type))(value)
#define AS(type, value) CONCAT(as_, WIDE(type))(value)
#define MAY_BE_NEGATIVE (A_IS_SIGNED || B_IS_SIGNED || B_IS_FLOAT || HAS_ZEROS)

// The numbers are those of the wire.
enum { kToNearestEven = 1, kToNearestUp, kToZero };

// Callers pass what they know as constants, which takes the branches out of the functions below.
INLINE Rule WithModes(Rule rule, int rounding, bool saturates) {
  rule.rounding = rounding;
  rule.saturates = saturates;
  return rule;
}

#if METHOD == BY_DOUBLE
#define REAL double
#define REAL_BITS long
#define REAL_SCALE scale
#define UNITS_ONLY 0x1.8p52
#else
#define REAL float
#define REAL_BITS int
#define REAL_SCALE single_scale
#define UNITS_ONLY 0x1.8p23f
#endif

// x * y, rounded once towards zero. An fma shows whether the plain product was rounded outwards.
INLINE WIDE(int) TruncateReal(WIDE(REAL) x, WIDE(REAL) y, Rule rule) {
  WIDE(REAL) product = x * y;
  if (!B_IS_FLOAT && !rule.is_exact) {
    const WIDE(REAL_BITS) step = fma(x, y, -product) * product < 0 ? (WIDE(REAL_BITS))(-1) : 0;
    product = AS(REAL, AS(REAL_BITS, product) + step);
  }
  if (MAY_BE_NEGATIVE) product = max(product, (REAL)INT_MIN);
  return TO(int, min(product, METHOD == BY_DOUBLE ? (REAL)INT_MAX : 0x1p30f));
}

// x * y, rounded once. Near UNITS_ONLY, neighbouring numbers are 1 apart, so an fma onto it rounds
// the exact product to the nearest even integer and leaves that in the low bits; a second fma finds
// the ties. A product too large for this still saturates: floats are in the order of their bits.
INLINE WIDE(int) RoundReal(WIDE(REAL) x, WIDE(REAL) y, Rule rule) {
  if (rule.rounding == kToZero) return TruncateReal(x, y, rule);
#ifdef SNAPS_TO_TIES
  x = fma(x, y, (WIDE(REAL))(REAL)rule.snap) - (REAL)rule.snap;
  y = 1;
#endif
  WIDE(REAL) sum = fma(x, y, (WIDE(REAL))UNITS_ONLY);
  if (rule.rounding == kToNearestUp) {
    sum += fma(x, y, UNITS_ONLY - sum - (REAL)0.5f) == 0 ? (WIDE(REAL))1 : 0;
  }
#if METHOD == BY_DOUBLE
#ifdef MAY_EXCEED_INT
  if (rule.saturates) sum = min(max(sum, UNITS_ONLY + INT_MIN), UNITS_ONLY + INT_MAX);
#endif
  return TO(int, AS(long, sum));
#else
  return (MAY_BE_NEGATIVE ? max(AS(int, sum), 0) : AS(int, sum)) - as_int(UNITS_ONLY);
#endif
}

// The same for any product and scale, by long multiplication in base 2^32. Bits of the result above
// the 64th are dropped: a wrapped one does not need them, and a saturated one has none once the
// product is limited.
INLINE WIDE(int) RoundLong(WIDE(long) product, Rule rule) {
  const WIDE(ulong) sign = AS(ulong, product >> 63);
  WIDE(ulong) size = (AS(ulong, product) ^ sign) - sign;
  if (rule.saturates) size = min(size, rule.product_limit);
  // `carry` ends as the whole part of the size times the scale's fraction, and `first` as the first
  // digit after the point. `later` is 0 only if all the digits after that are.
  WIDE(ulong) carry = 0;
  WIDE(ulong) first = 0;
  WIDE(ulong) later = 0;
#pragma unroll
  for (int i = kFractionDigits - 1; i >= 0; --i) {
    if (i >= rule.digits) continue;
    const WIDE(ulong) low = (size & UINT_MAX) * rule.fraction[i] + (carry & UINT_MAX);
    carry = (size >> 32) * rule.fraction[i] + (carry >> 32) + (low >> 32);
    later |= first;
    first = low & UINT_MAX;
  }
  size = size * rule.whole + carry;
  if (rule.rounding != kToZero) {
    // What lies after the point, out of 2^64, is rounded up if it is above a half. At a half, any
    // low bit tips it.
    const WIDE(ulong) tips = (rule.rounding == kToNearestEven ? size : ~sign) & 1;
    const WIDE(ulong) rest = first << 32 | (later & (rule.is_rounded ? 0 : ULONG_MAX)) | tips;
    size += AS(ulong, TO(long, rest > (ulong)1 << 63)) & 1;
  }
  WIDE(long) result = AS(long, (size ^ sign) - sign);
  if (rule.saturates) result = clamp(result, (long)INT_MIN, (long)INT_MAX);
  return TO(int, result);
}
