// What the host tells the kernels of this folder, which count histograms that have a mask, weights
// or several inputs.
//
// Every element gets a key. The bins of all the histograms come first, and then their uncounted
// slots. A table has some 64-bit words for each key, and each element adds integers to them, so
// the order of the additions does not matter: addend.cl says what it adds.
#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve::histogram)

enum {
  // The bits of a float weight that go to one word. The rest of the word is room for carries.
  kDigitBits = 28,
  // In spread tables, this many exponents have words of their own. It divides kDigitBits.
  kSpreadExponents = 7,
  // Keys at the end of a table, at which a CPU puts what is not to be counted. With several, a run
  // of such elements does not wait on one word. Only half are used, so that no vector of words
  // reaches into the next table.
  kSpareKeys = 16,
  // The copies of a small table that a work-item of a CPU has.
  kCpuCopies = 4,
  // The most coordinates that one launch takes.
  kMostCoordinates = 3,
};

// The elements that one launch takes, and where they start in each of its buffers.
SHARED_STRUCT(Piece) {
  uint64_t count;
  uint64_t first_value;
  uint64_t first_mask;
  uint64_t first_weight;
};

// Of some float weights. Exponents count from that of the least subnormal number.
SHARED_STRUCT(WeightRange) {
  // Over the finite weights that are not 0. The least is inverted, so that all fields start at 0.
  uint32_t greatest_exponent;
  uint32_t inverted_least_exponent;
  uint32_t has_non_finite;
  // Where these weights are a sample: whether another did not fit the words guessed from it.
  uint32_t has_lost;
};

SHARED_STRUCT(Tables) {
  // Of all the histograms together. This is the key of the first uncounted slot.
  uint32_t all_bins;
  // From one histogram's uncounted slots to the next one's. 0 where there is only one histogram.
  uint32_t uncounted_stride;
  // The keys that the tables hold now. If memory is short, the input is read again for the others.
  uint32_t first_key;
  uint32_t keys;
  uint32_t words_per_key;
  // For float weights: the exponents of the finite ones that the words have room for, and how many
  // digits their sums have.
  uint32_t least_exponent;
  uint32_t greatest_exponent;
  uint32_t digits;
  // Whether words follow the digits, of which two count the infinities.
  uint32_t has_non_finite;
  // Whether the words are spread, as addend.cl explains. There are then more words than digits.
  uint32_t is_spread;
  // The tables in global memory, which are added up at the end.
  uint32_t count;
  // How many of the last keys a GPU's group has in local memory, if the table has that many.
  uint32_t local_keys;
  // How many copies of those keys it has, or how many tables each work-item of a CPU has. A power
  // of two.
  uint32_t copies;
};

SHARED_FUNCTION uint32_t WordsOfTable(Tables tables) {
  return (tables.keys + kSpareKeys) * tables.words_per_key;
}

END_SHARED
