// The product of elements of types A and B, as type OUT. B is no narrower than A, and if only one
// is a float, it is B. The including file defines WIDE(type) as the type itself or a vector of it.
//
// An integer result is first an int that saturates, or wraps, to the same OUT as the true result
// does. METHOD is the quickest way to it that is exact for this call's types and scale.
// server/ops/multiply/rule.cc proves that, and defines these macros where they apply:
//
//   SNAPS_TO_TIES    The scale is a fraction that gives ties, which its rounded value would miss.
//   MAY_EXCEED_INT   With BY_DOUBLE, a result may not fit an int.
//   SCALES_A_FACTOR  With BY_DOUBLE, a double holds a factor times the scale, but not the product.

#include "kernels/multiply/rule.h"

#define UNSCALED 0
#define BY_FLOAT 1
#define BY_DOUBLE 2
#define BY_LONG 3

#define TO(type, value) CONCAT(convert_, WIDE(type))(value)
#define AS(type, value) CONCAT(as_, WIDE(type))(value)
#define ROUNDS (!OUT_IS_FLOAT && METHOD != UNSCALED)
#define MAY_BE_NEGATIVE (A_IS_SIGNED || B_IS_SIGNED || B_IS_FLOAT)
#define PRODUCT_FITS_INT (A_BYTES + B_BYTES <= 3 || (B_BYTES == 2 && MAY_BE_NEGATIVE))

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

// For any METHOD but BY_LONG.
INLINE WIDE(int) ScaleProduct(WIDE(int) product, Rule rule) {
#if defined(NVIDIA_PTX) && METHOD == BY_FLOAT && !MAY_BE_NEGATIVE && !defined(SNAPS_TO_TIES)
  // The bits of a number below 2^24 are that many of the least float, so one multiplication scales
  // and rounds it. NVIDIA takes no longer over subnormals, as processors may.
  if (rule.rounding == kToNearestEven) return as_int(as_float(product) * rule.single_scale);
#endif
  return METHOD == UNSCALED ? product : RoundReal(TO(REAL, product), rule.REAL_SCALE, rule);
}

INLINE WIDE(int) IntegerProduct(WIDE(A) a, WIDE(B) b, Rule rule) {
#if B_IS_FLOAT
  const WIDE(float) product = TO(float, a) * TO(float, b) * rule.single_scale;
  return RoundReal(product != product ? (WIDE(float))0 : product, 1, rule);
#elif METHOD == BY_LONG
  return RoundLong(TO(long, a) * TO(long, b), rule);
#elif PRODUCT_FITS_INT
  return ScaleProduct(TO(int, a) * TO(int, b), rule);
#elif METHOD == UNSCALED && B_BYTES == 2
  return AS(int, min(TO(uint, a) * TO(uint, b), rule.saturates ? INT_MAX : UINT_MAX));
#elif METHOD == UNSCALED
  const WIDE(long) product = TO(long, a) * TO(long, b);
  return TO(int, rule.saturates ? clamp(product, (long)INT_MIN, (long)INT_MAX) : product);
#elif METHOD == BY_FLOAT
  return RoundReal(TO(float, a) * TO(float, b), rule.single_scale, rule);
#elif B_BYTES == 2 && CPU_SHAPE
  // Moving lanes across a register is slow, so the even products and then the odd ones become
  // doubles where they lie, as the low bits of 2^52.
  const ulong8 pairs = as_ulong8(TO(uint, a) * TO(uint, b));
  const ulong16 bits = (ulong16)(pairs & UINT_MAX, pairs >> 32) | as_ulong(0x1p52);
  return RoundReal(as_double16(bits) - 0x1p52, rule.scale, rule).s08192a3b4c5d6e7f;
#elif !defined(SCALES_A_FACTOR)
  return RoundReal(TO(double, a) * TO(double, b), rule.scale, rule);
#else
  // A factor of up to 29 bits leaves room in a double for those of the scale.
  const WIDE(int) x = TO(int, a);
  const WIDE(int) y = TO(int, b);
  const WIDE(int) swaps = AS(uint, x) + (1u << 29) > 1u << 30;
  return RoundReal(TO(double, swaps ? y : x) * rule.scale, TO(double, swaps ? x : y), rule);
#endif
}

#if OUT_IS_HALF
INLINE WIDE(float) FromHalf(WIDE(ushort) bits) { return WIDE(vload_half)(0, (half*)&bits); }

INLINE WIDE(ushort) ToHalf(WIDE(float) value) {
  WIDE(ushort) bits;
  CONCAT(WIDE(vstore_half), _rte)(value, 0, (half*)&bits);
  return bits;
}
#endif

INLINE WIDE(OUT) Product(WIDE(A) a, WIDE(B) b, Rule rule) {
#if OUT_IS_HALF
  return ToHalf(FromHalf(ToHalf(FromHalf(a) * FromHalf(b))) * rule.single_scale);
#elif OUT_IS_FLOAT && OUT_BYTES == 8
  return a * b * rule.scale;
#elif OUT_IS_FLOAT
  return TO(float, a) * b * rule.single_scale;
#elif OUT_BYTES == 4
  return IntegerProduct(a, b, rule);
#else
  const int span = 1 << 8 * OUT_BYTES;
  const int lowest = OUT_IS_SIGNED ? -span / 2 : 0;
  const WIDE(int) result = IntegerProduct(a, b, rule);
  return TO(OUT, clamp(result, rule.saturates ? lowest : INT_MIN,
                       rule.saturates ? lowest + span - 1 : INT_MAX));
#endif
}
