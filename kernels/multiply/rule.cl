// The product of elements of types A and B, as type OUT. If only one is a float, it is B.
//
// The including file defines WIDE(type) as the type itself or as a vector of it. Integer products
// are worked out in EXACT, the quickest type that is exact for this call's types and scale.
// UNSCALED says that the scale is 1.

#define TO(type, value) CONCAT(convert_, WIDE(type))(value)
#define AS(type, value) CONCAT(as_, WIDE(type))(value)

// The numbers are those of the wire.
enum { kToNearestEven = 1, kToNearestUp, kToZero };

// Mirrors Rule in server/ops/multiply/rule.h, which describes the fields.
typedef struct {
  double scale;
  long product_limit;
  uint whole;
  uint fraction;
  int shift;
  int rounding;
  int saturates;
  int lowest;
  int highest;
  float single_scale;
} Rule;

#if EXACT_IS_FLOAT
#if EXACT_BYTES == 8
#define EXACT_BITS long
#define UNITS_ONLY 0x1.8p52
#else
#define EXACT_BITS int
#define UNITS_ONLY 0x1.8p23f
#endif

// value * scale, rounded once and saturated or wrapped. Near UNITS_ONLY, neighbouring numbers are
// 1 apart, so an fma onto it rounds the exact product to the nearest even integer and leaves that
// in the low bits. A second fma gives the sign of what was lost, which is all that the other
// roundings need. A product too large for this still saturates.
INLINE WIDE(int) RoundReal(WIDE(EXACT) value, WIDE(EXACT) scale, const Rule* rule, int rounding) {
  WIDE(EXACT) sum = fma(value, scale, (WIDE(EXACT))UNITS_ONLY);
  const WIDE(EXACT) nearest = sum - UNITS_ONLY;
  if (rounding == kToNearestUp) {
    sum = fma(value, scale, (EXACT)-0.5f - nearest) == 0 ? sum + 1 : sum;
  } else if (rounding == kToZero) {
    const WIDE(EXACT) inwards = nearest < 0 ? sum + 1 : sum - 1;
    sum = fma(value, scale, -nearest) * nearest < 0 ? inwards : sum;
  }
  const EXACT lowest = rule->saturates ? UNITS_ONLY + rule->lowest : 0;
  const EXACT highest = rule->saturates ? UNITS_ONLY + rule->highest : 2 * UNITS_ONLY;
  sum = min(max(sum, lowest), highest);
  return TO(int, AS(EXACT_BITS, sum) - CONCAT(as_, EXACT_BITS)(UNITS_ONLY));
}
#elif !UNSCALED
// The same for any product, with scale = (whole + fraction / 2^32) / 2^shift. Bits of the result
// above the 64th are dropped: a wrapped one does not need them, and a saturated one has none once
// the product is limited.
INLINE WIDE(int) RoundLong(WIDE(long) product, const Rule* rule, int rounding) {
  if (rule->saturates) product = clamp(product, -rule->product_limit, rule->product_limit);
  const WIDE(ulong) low = (AS(ulong, product) & UINT_MAX) * rule->fraction;
  const WIDE(ulong) high =
      AS(ulong, product) * rule->whole + AS(ulong, product >> 32) * rule->fraction + (low >> 32);
  const WIDE(long) below = AS(long, high) >> rule->shift;
  // What lies below the point, out of 2^64. Bits that do not fit set the last one.
  WIDE(ulong) rest = low << 32;
  if (rule->shift != 0) rest = high << (64 - rule->shift) | min(rest, (ulong)1);

  const ulong tie = (ulong)1 << 63;
  WIDE(long) goes_up = rest >= tie;
  if (rounding == kToNearestEven) goes_up = rest > tie - AS(ulong, below & 1);
  if (rounding == kToZero) goes_up = (product < 0) & (rest != 0);
  WIDE(long) result = AS(long, AS(ulong, below) + AS(ulong, goes_up & 1));
  if (rule->saturates) result = clamp(result, (long)rule->lowest, (long)rule->highest);
  return TO(int, result);
}
#endif

#if OUT_IS_HALF
INLINE WIDE(float) FromHalf(WIDE(ushort) bits) { return WIDE(vload_half)(0, (half*)&bits); }

INLINE WIDE(ushort) ToHalf(WIDE(float) value) {
  WIDE(ushort) bits;
  CONCAT(WIDE(vstore_half), _rte)(value, 0, (half*)&bits);
  return bits;
}
#endif

// `rounding` is rule->rounding; a caller that can make it a constant saves the branches.
INLINE WIDE(OUT) Product(WIDE(A) a, WIDE(B) b, const Rule* rule, int rounding) {
#if OUT_IS_HALF
  return ToHalf(FromHalf(ToHalf(FromHalf(a) * FromHalf(b))) * rule->single_scale);
#elif OUT_IS_FLOAT && OUT_BYTES == 8
  return a * b * rule->scale;
#elif OUT_IS_FLOAT
  return TO(float, a) * b * rule->single_scale;
#elif B_IS_FLOAT
  const WIDE(float) product = TO(float, a) * b * rule->single_scale;
  return TO(OUT, RoundReal(product != product ? (WIDE(float))0 : product, 1, rule, rounding));
#elif UNSCALED
  const WIDE(EXACT) product = TO(EXACT, a) * TO(EXACT, b);
  return rule->saturates ? CONCAT(CONCAT(convert_, WIDE(OUT)), _sat)(product) : TO(OUT, product);
#elif EXACT_IS_FLOAT
  // One conversion is quicker than two, where the product fits an int.
  const WIDE(EXACT) product =
      A_BYTES + B_BYTES <= 3 ? TO(EXACT, TO(int, a) * TO(int, b)) : TO(EXACT, a) * TO(EXACT, b);
  const EXACT scale = EXACT_BYTES == 8 ? rule->scale : rule->single_scale;
  return TO(OUT, RoundReal(product, scale, rule, rounding));
#else
  return TO(OUT, RoundLong(TO(long, a) * TO(long, b), rule, rounding));
#endif
}
