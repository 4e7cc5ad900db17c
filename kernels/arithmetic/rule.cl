// Combines elements of types A and B by OPERATOR, into type OUT. Of two integers B is no narrower
// than A, and if only one is a float, it is B. HAS_ZEROS says that a zero point is not 0. The
// including file defines WIDE(type) as the type itself or a vector of it.

#include "arithmetic/product.cl"

#define MULTIPLY 0
#define ADD 1
#define SUBTRACT 2
// b - a, for inputs that were swapped to put their types in order.
#define SUBTRACT_FROM 3

#define SUM_OR_DIFFERENCE(a, b) \
  (OPERATOR == ADD ? (a) + (b) : OPERATOR == SUBTRACT ? (a) - (b) : (b) - (a))
// Whether the rule's rounding can change a result.
#define ROUNDS (OPERATOR == MULTIPLY && !OUT_IS_FLOAT && METHOD != UNSCALED)

#if B_IS_HALF || OUT_IS_HALF
INLINE WIDE(float) FromHalf(WIDE(ushort) bits) { return WIDE(vload_half)(0, (half*)&bits); }

INLINE WIDE(ushort) ToHalf(WIDE(float) value) {
  WIDE(ushort) bits;
  CONCAT(WIDE(vstore_half), _rte)(value, 0, (half*)&bits);
  return bits;
}
#endif

#if B_IS_FLOAT
// The type that a float result is worked out in.
#if B_BYTES == 8
#define WORKING double
#define WORKING_SCALE scale
#else
#define WORKING float
#define WORKING_SCALE single_scale
#endif

// For float16, this has yet to be rounded to it.
INLINE WIDE(WORKING) FloatResult(WIDE(A) a, WIDE(B) b, Rule rule) {
#if B_IS_HALF
  const WIDE(float) x = FromHalf(a);
  const WIDE(float) y = FromHalf(b);
  if (OPERATOR == MULTIPLY) return FromHalf(ToHalf(x * y)) * rule.single_scale;
#else
  const WIDE(WORKING) x = HAS_ZEROS ? TO(WORKING, a) - (WORKING)rule.a_zero : TO(WORKING, a);
  const WIDE(WORKING) y = b;
  if (OPERATOR == MULTIPLY) return x * y * rule.WORKING_SCALE;
#endif
  return SUM_OR_DIFFERENCE(x, y);
}
#endif

// The result before its zero point is added, as an int: see rounding.cl.
INLINE WIDE(int) IntegerResult(WIDE(A) a, WIDE(B) b, Rule rule) {
#if B_IS_FLOAT
  WIDE(WORKING) result = FloatResult(a, b, rule);
#if B_IS_HALF
  result = FromHalf(ToHalf(result));
#endif
  return RoundReal(TO(REAL, result != result ? (WIDE(WORKING))0 : result), 1, rule);
#elif OPERATOR == MULTIPLY
  return IntegerProduct(a, b, rule);
#elif B_BYTES <= 2
  return SUM_OR_DIFFERENCE(TO(int, a), TO(int, b));
#else
  const WIDE(long) result = SUM_OR_DIFFERENCE(TO(long, a), TO(long, b));
  return TO(int, rule.saturates ? clamp(result, (long)INT_MIN, (long)INT_MAX) : result);
#endif
}

INLINE WIDE(OUT) Result(WIDE(A) a, WIDE(B) b, Rule rule) {
#if OUT_IS_HALF && B_BYTES == 8
  // An inexact float32 gets an odd last bit, so that it cannot pass for a tie of the next rounding.
  const WIDE(double) result = FloatResult(a, b, rule);
  const WIDE(float) nearest = TO(float, result);
  const WIDE(int) is_inexact = TO(int, TO(double, nearest) != result) & 1;
  const WIDE(int) went_outwards = TO(int, fabs(TO(double, nearest)) > fabs(result)) & 1;
  return ToHalf(AS(float, (AS(int, nearest) - went_outwards) | is_inexact));
#elif OUT_IS_HALF
  return ToHalf(FloatResult(a, b, rule));
#elif OUT_IS_FLOAT
  return TO(OUT, FloatResult(a, b, rule));
#elif OUT_BYTES == 4
  return IntegerResult(a, b, rule);
#else
  const int span = 1 << 8 * OUT_BYTES;
  const int zero = HAS_ZEROS ? rule.output_zero : 0;
  const int lowest = (OUT_IS_SIGNED ? -span / 2 : 0) - zero;
  const WIDE(int) result = clamp(IntegerResult(a, b, rule), rule.saturates ? lowest : INT_MIN,
                                 rule.saturates ? lowest + span - 1 : INT_MAX);
  return TO(OUT, AS(uint, result) + (uint)zero);
#endif
}
