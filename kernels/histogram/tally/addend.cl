// What an element adds to the words of its key: PARTS integers, to neighbouring words.
//
// Without WEIGHTED, it is 1. An integer weight of type W is added as it is. A float weight is cut
// into digits of kDigitBits, at the same places for all weights, and there are enough words for
// every bit of every weight. So the words hold the exact sum, which totals.cl rounds once.

#include "kernels/histogram/tally/tally.h"

#if !W_IS_FLOAT
#define PARTS 1
typedef long Part;
#elif W_BYTES == 8
#define PARTS 3
#define FRACTION_BITS 52
#define LEAST_POWER (-1074)
#define INFINITY_BITS 0x7ff0000000000000UL
typedef ulong Bits;
typedef int Part;
#else
#define PARTS 2
#define FRACTION_BITS 23
#define LEAST_POWER (-149)
#define INFINITY_BITS 0x7f800000U
typedef uint Bits;
typedef int Part;
#endif

#define DIGIT_MASK ((1 << kDigitBits) - 1)

typedef struct {
  // The first of the key's words that it adds to.
  uint word;
  Part parts[PARTS];
} Addend;

#if W_IS_FLOAT
#define SIGN_BIT ((Bits)1 << (8 * sizeof(Bits) - 1))

// A float16 is widened to float32.
INLINE Bits BitsOf(W weight) {
#if W_IS_HALF
  return as_uint(vload_half(0, (const half*)&weight));
#elif W_BYTES == 8
  return as_ulong(weight);
#else
  return as_uint(weight);
#endif
}

// A finite number is its significand, an integer, times 2^(LEAST_POWER + this).
INLINE uint ExponentOf(Bits magnitude) { return max((uint)(magnitude >> FRACTION_BITS), 1U) - 1; }

// As a constant, `all_finite` lets the compiler drop the work for infinities.
INLINE Addend AddendOf(W weight, const Tables* tables, bool all_finite) {
  const Bits bits = BitsOf(weight);
  const Bits magnitude = bits & ~SIGN_BIT;
  const bool is_negative = bits != magnitude;
  const bool is_finite = all_finite || magnitude < INFINITY_BITS;
  const bool is_nan = magnitude > INFINITY_BITS;
  const uint exponent = ExponentOf(magnitude);
  const Bits significand = magnitude - ((Bits)exponent << FRACTION_BITS);
  // Only a weight of 0 is below the least exponent.
  const uint place = max(exponent, tables->least_exponent) - tables->least_exponent;
  const uint shift = place % kDigitBits;
  Addend addend;
  addend.word = is_finite ? place / kDigitBits : tables->digits;
#pragma unroll
  for (int i = 0; i < PARTS; ++i) {
    const Bits moved = i == 0 ? significand << shift : significand >> (i * kDigitBits - shift);
    const int digit = moved & DIGIT_MASK;
    // A NaN counts as an infinity of each sign, since those add up to NaN too.
    const int infinities = i < 2 && (is_nan || is_negative == (i == 1)) ? 1 : 0;
    addend.parts[i] = !is_finite ? infinities : is_negative ? -digit : digit;
  }
  return addend;
}
#else
INLINE Addend AddendOf(W weight, const Tables* tables, bool all_finite) {
  return (Addend){0, {(long)weight}};
}
#endif
