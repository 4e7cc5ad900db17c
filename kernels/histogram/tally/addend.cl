// What an element adds to the words of its key: PARTS integers, to neighbouring words.
//
// Without WEIGHTED, it is 1. An integer weight of type W is added as it is. A float weight is cut
// into digits of kDigitBits, at the same places for all weights, and there are enough words for
// every bit of every weight. So the words hold the exact sum, which totals.cl rounds once.
//
// With SPREAD, a weight has one part fewer, and a key has more words: each kSpreadExponents
// exponents have PARTS words to themselves. A weight is then shifted so little that its highest
// part can take all the remaining bits.

#include "kernels/histogram/tally/tally.h"

#if !W_IS_FLOAT
#define PARTS 1
typedef long Part;
#elif W_BYTES == 8
#define PARTS (SPREAD ? 2 : 3)
#define FRACTION_BITS 52
#define LEAST_POWER (-1074)
#define INFINITY_BITS 0x7ff0000000000000UL
typedef ulong Bits;
typedef long SignedBits;
typedef int Part;
#else
#define PARTS (SPREAD ? 1 : 2)
#define FRACTION_BITS 23
#define LEAST_POWER (-149)
#define INFINITY_BITS 0x7f800000U
typedef uint Bits;
typedef int SignedBits;
typedef int Part;
#endif

#define DIGIT_MASK ((1 << kDigitBits) - 1)

typedef struct {
  // The first of the key's words that it adds to.
  uint word;
  Part parts[PARTS];
  // Whether the words have no room for the weight, so that the parts are wrong.
  bool is_lost;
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
  const SignedBits number = is_negative ? -significand : significand;
  // Whatever the weight is, it stays within the key's words.
  const uint wanted_place = exponent - tables->least_exponent;
  const uint place = min(wanted_place, tables->greatest_exponent - tables->least_exponent);
  const uint shift = place % (SPREAD ? kSpreadExponents : kDigitBits);
  Addend addend;
  const uint word = SPREAD ? place / kSpreadExponents * PARTS : place / kDigitBits;
  addend.word = is_finite ? word : tables->digits;
  addend.is_lost = is_finite && place != wanted_place && magnitude != 0;
#pragma unroll
  for (int i = 0; i < PARTS; ++i) {
    const int moved = i == 0 ? (uint)number << shift : number >> (i * kDigitBits - shift);
    // As in two's complement, only the highest digit has a sign.
    const int digit = i < PARTS - 1 ? moved & DIGIT_MASK : moved;
    // A NaN counts as an infinity of each sign, since those add up to NaN too.
    const int infinities = i < 2 && (is_nan || is_negative == (i == 1)) ? 1 : 0;
    addend.parts[i] = is_finite ? digit : infinities;
  }
  return addend;
}
#else
INLINE Addend AddendOf(W weight, const Tables* tables, bool all_finite) {
  return (Addend){0, {(long)weight}, false};
}
#endif
