// Adds up the tables, and writes the result of each of their keys to `counts` or `uncounted`.

#include "histogram/tally/addend.cl"
#include "primitives/elements.cl"

// `key_words` are a key's words in the first table.
INLINE long TotalOfWord(const Tables* tables, global const ulong* key_words, uint word) {
  ulong total = 0;
  for (ulong i = 0; i < tables->count; ++i) total += key_words[i * WordsOfTable(*tables) + word];
  return total;
}

#if W_IS_FLOAT
// The last word's carry takes this many more digits.
#define CARRY_DIGITS 2

// Of the spread words for one part, the one that starts at bit `place` of the sum, or 0 if none
// does.
INLINE long SpreadWordAt(const Tables* tables, global const ulong* key_words, int place, int part) {
  const int word = (place - part * kDigitBits) / kSpreadExponents * PARTS + part;
  // Only the GPU shape spreads words, and it has one table.
  return word >= 0 && word < (int)tables->words_per_key ? key_words[word] : 0;
}

// A digit of a key's sum, before any carries.
INLINE long TotalOfDigit(const Tables* tables, global const ulong* key_words, uint digit) {
  if (!SPREAD) return TotalOfWord(tables, key_words, digit);
  long total = 0;
  // The words of one part start at these shifts within a digit. The next digit takes the rest.
#pragma unroll
  for (uint shift = 0; shift < kDigitBits; shift += kSpreadExponents) {
#pragma unroll
    for (uint part = 0; part < PARTS; ++part) {
      const long starting =
          SpreadWordAt(tables, key_words, (int)digit * kDigitBits + (int)shift, part);
      const long ending =
          SpreadWordAt(tables, key_words, ((int)digit - 1) * kDigitBits + (int)shift, part);
      total += (long)((ulong)starting << shift & DIGIT_MASK) + (ending >> (kDigitBits - shift));
    }
  }
  return total;
}

// From 2^-1022 to 2^1023.
INLINE double PowerOfTwo(int power) { return as_double((long)(power + 1023) << 52); }

// The float64 nearest to the sum that the key's words hold.
INLINE double RoundedSum(const Tables* tables, global const ulong* key_words) {
  if (tables->has_non_finite) {
    const bool has_positive = TotalOfWord(tables, key_words, tables->digits) != 0;
    const bool has_negative = TotalOfWord(tables, key_words, tables->digits + 1) != 0;
    // The bits of the macro NAN differ between drivers.
    if (has_positive && has_negative) return as_double(0x7ff8000000000000UL);
    if (has_positive || has_negative) return has_positive ? INFINITY : -INFINITY;
  }
  long carry = 0;
  for (uint i = 0; i < tables->digits; ++i) {
    carry = (carry + TotalOfDigit(tables, key_words, i)) >> kDigitBits;
  }
  const long sign = carry < 0 ? -1 : 1;

  // Goes up through the digits of the magnitude. The highest that is not 0 and the two below it
  // have more bits than a float64, so all lower ones matter only in whether any is set.
  double leading = 0;
  int leading_power = 0;
  long middle = 0;
  long low = 0;
  bool has_lower = false;
  carry = 0;
  for (uint i = 0; i < tables->digits + CARRY_DIGITS; ++i) {
    if (i < tables->digits) carry += sign * TotalOfDigit(tables, key_words, i);
    const long high = carry & DIGIT_MASK;
    carry >>= kDigitBits;
    if (high != 0) {
      // Each term is exact, so this rounds once.
      const int split = kDigitBits / 2;
      const long upper = high << split | middle >> split;
      const long lower = (middle & ((1 << split) - 1)) << kDigitBits | low;
      leading =
          (double)upper * PowerOfTwo(kDigitBits + split) + ((double)lower + (has_lower ? 0.5 : 0));
      leading_power = ((int)i - 2) * kDigitBits;
    }
    has_lower = has_lower || low != 0;
    low = middle;
    middle = high;
  }
  // A subnormal sum has too few bits to have been rounded, and so loses none here.
  const int power = leading_power + (int)tables->least_exponent + LEAST_POWER;
  return (double)sign * leading * PowerOfTwo(power / 2) * PowerOfTwo(power - power / 2);
}
#endif

kernel void Totals(global const ulong* restrict all_tables, Tables tables,
                   global ulong* restrict counts, global ulong* restrict uncounted) {
  FOR_EACH_ELEMENT(i, tables.keys) {
    const ulong key = tables.first_key + i;
    global const ulong* key_words = all_tables + i * tables.words_per_key;
    if (key >= tables.all_bins) {
      uncounted[key - tables.all_bins] = TotalOfWord(&tables, key_words, 0);
    } else {
#if W_IS_FLOAT
      counts[key] = as_ulong(RoundedSum(&tables, key_words));
#else
      counts[key] = TotalOfWord(&tables, key_words, 0);
#endif
    }
  }
}
