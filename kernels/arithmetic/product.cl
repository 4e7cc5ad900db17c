// The scaled and rounded product of two integers, as an int: see rounding.cl.

#include "arithmetic/rounding.cl"

// Less its zero point, a factor may have any magnitude that its bits can hold, with either sign.
#define PRODUCT_FITS_INT (A_BYTES + B_BYTES <= 3 || (B_BYTES == 2 && MAY_BE_NEGATIVE && !HAS_ZEROS))
#define PRODUCT_FITS_UINT (B_BYTES == 2 && !MAY_BE_NEGATIVE)

// For any METHOD but BY_LONG.
INLINE WIDE(int) ScaleProduct(WIDE(int) product, Rule rule) {
#if defined(NVIDIA_PTX) && METHOD == BY_FLOAT && !MAY_BE_NEGATIVE && !defined(SNAPS_TO_TIES)
  // The bits of a number below 2^24 are that many of the least float, so one multiplication scales
  // and rounds it. NVIDIA takes no longer over subnormals, as processors may.
  if (rule.rounding == kToNearestEven) return as_int(as_float(product) * rule.single_scale);
#endif
  return METHOD == UNSCALED ? product : RoundReal(TO(REAL, product), rule.REAL_SCALE, rule);
}

INLINE WIDE(int) IntegerProduct(WIDE(A) stored_a, WIDE(B) stored_b, Rule rule) {
#if HAS_ZEROS
  const WIDE(int) a = TO(int, stored_a) - rule.a_zero;
  const WIDE(int) b = TO(int, stored_b) - rule.b_zero;
#else
  const WIDE(A) a = stored_a;
  const WIDE(B) b = stored_b;
#endif
#if METHOD == BY_LONG
  return RoundLong(TO(long, a) * TO(long, b), rule);
#elif PRODUCT_FITS_INT
  return ScaleProduct(TO(int, a) * TO(int, b), rule);
#elif METHOD == UNSCALED && PRODUCT_FITS_UINT
  return AS(int, min(TO(uint, a) * TO(uint, b), rule.saturates ? INT_MAX : UINT_MAX));
#elif METHOD == UNSCALED
  const WIDE(long) product = TO(long, a) * TO(long, b);
  return TO(int, rule.saturates ? clamp(product, (long)INT_MIN, (long)INT_MAX) : product);
#elif METHOD == BY_FLOAT
  return RoundReal(TO(float, a) * TO(float, b), rule.single_scale, rule);
#elif PRODUCT_FITS_UINT && CPU_SHAPE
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
