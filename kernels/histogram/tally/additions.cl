// Finds what each element of a batch adds, and to which words. tally.cl explains the arrays.
//
// These macros spare work: ALL_FINITE says that no weight is NaN or infinite, ALL_INSIDE that every
// element falls in a bin, ALL_KEYS that the tables hold every key, and HAS_FRACTION that a rule has
// one. With GUESSED_RANGE, which only the GPU shape has, the words may have no room for a weight,
// which is then noted in `guess`.

#include "histogram/tally/addend.cl"
#include "histogram/tally/locate.cl"

typedef struct {
  global const Stored* values[kMostCoordinates];
  const Rule* rules[kMostCoordinates];
  global const Comparable* trees[kMostCoordinates];
  global const uint* cells;
  global const uchar* mask;
  global const W* weights;
  const Tables* tables;
  global WeightRange* guess;
} Sources;

// What the elements of a batch add, from which word of a table on.
typedef struct {
  uint words[BATCH];
  // An integer weight as it is, or two digits of a float in each.
  ulong packed[(PARTS + 1) / 2][BATCH];
} Additions;

INLINE ulong PackParts(const Addend* addend, int pair) {
  if (!W_IS_FLOAT) return addend->parts[0];
  const uint second = 2 * pair + 1 < PARTS ? addend->parts[(2 * pair + 1) % PARTS] : 0;
  return (ulong)second << 32 | (uint)addend->parts[2 * pair];
}

INLINE uint UncountedKey(const Tables* tables, uint cell, uint slot, uint bins) {
  // A point that has missed the bins of an earlier input counts as above.
  const uint which = slot < bins ? kAbove : slot - bins;
  return tables->all_bins + (HAS_CELLS ? cell * tables->uncounted_stride : 0) + which;
}

INLINE void FindSlotsOf(const Sources* sources, int coordinate, const Stored* values, uint count,
                        uint* slots) {
  Rule rule = *sources->rules[coordinate];
  // As constants, these spare the usual integer bins two long multiplications and two comparisons.
  if (!HAS_FRACTION) rule.fraction = 0;
  if (ALL_INSIDE && T_BYTES <= 2) {
    rule.begin = INT_MIN;
    rule.end = INT_MAX;
  }
  FindSlots(RULE, &rule, sources->trees[coordinate], values, count, slots);
}

// An element that is not to be counted gets a spare key. Returns whether a weight was lost.
INLINE bool FindAdditions(const Sources* sources, Batch batch, Additions* additions) {
  const Tables tables = *sources->tables;
  READ_BATCH(STORED, x, sources->values[0], batch)
#if COORDINATES > 1
  READ_BATCH(STORED, y, sources->values[1], batch)
#endif
#if COORDINATES > 2
  READ_BATCH(STORED, z, sources->values[2], batch)
#endif
#if HAS_CELLS
  READ_BATCH(uint, cells, sources->cells, batch)
#endif
#if MASKED
  READ_BATCH(uchar, mask, sources->mask, batch)
#endif
#if WEIGHTED
  READ_BATCH(W, weights, sources->weights, batch)
#endif
  uint slots[COORDINATES][BATCH];
  FindSlotsOf(sources, 0, x, SIZE_OF(batch), slots[0]);
#if COORDINATES > 1
  FindSlotsOf(sources, 1, y, SIZE_OF(batch), slots[1]);
#endif
#if COORDINATES > 2
  FindSlotsOf(sources, 2, z, SIZE_OF(batch), slots[2]);
#endif
  uint bins[COORDINATES];
#pragma unroll
  for (int c = 0; c < COORDINATES; ++c) bins[c] = sources->rules[c]->bins;
  bool has_lost = false;
  FOR_EACH(i, SIZE_OF(batch)) {
#if HAS_CELLS
    const uint cell = cells[i];
#else
    const uint cell = 0;
#endif
    uint bin = cell;
    bool is_inside = cell != OUTSIDE;
#pragma unroll
    for (int c = 0; c < COORDINATES; ++c) {
      bin = bin * bins[c] + slots[c][i];
      is_inside &= ALL_INSIDE || slots[c][i] < bins[c];
    }
    // The slots of a lone histogram are in the order of its keys.
    const bool slot_is_key = !HAS_CELLS && COORDINATES == 1;
    uint key = is_inside || slot_is_key
                   ? bin
                   : UncountedKey(&tables, cell, slots[COORDINATES - 1][i], bins[COORDINATES - 1]);
    if (!ALL_KEYS) key -= tables.first_key;
    const uint spare_key = tables.keys + (CPU_SHAPE ? i % (kSpareKeys / 2) : 0);
    if ((!ALL_KEYS && key >= tables.keys) || (GPU_SHAPE && i >= batch.count)) key = spare_key;
#if MASKED
    if (mask[i] == 0) key = spare_key;
#endif
#if WEIGHTED
    // Uncounted slots count elements, whatever their weights.
    const Addend addend = AddendOf(weights[i], &tables, ALL_FINITE);
    additions->words[i] =
        W_IS_FLOAT ? key * tables.words_per_key + (is_inside ? addend.word : 0) : key;
    if (GUESSED_RANGE) has_lost |= addend.is_lost && is_inside && key != spare_key;
#pragma unroll
    for (int pair = 0; pair < (PARTS + 1) / 2; ++pair) {
      additions->packed[pair][i] = is_inside ? PackParts(&addend, pair) : pair == 0;
    }
#else
    additions->words[i] = key;
#endif
  }
  return has_lost;
}

INLINE long PartOf(const Additions* additions, int part, uint i) {
  if (!WEIGHTED) return 1;
  const ulong packed = additions->packed[part / 2][i];
  return W_IS_FLOAT ? (int)(packed >> 32 * (part % 2)) : (long)packed;
}
