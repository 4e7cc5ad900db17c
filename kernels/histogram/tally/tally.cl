// Adds a piece of the input to the tables. MASKED, WEIGHTED and HAS_CELLS say which of the other
// arrays there are. A cell is the number of an element's histogram, or what locate.cl made of its
// coordinates before this last one. ALL_FINITE says that no weight is NaN or infinite, and
// HAS_FRACTION that the rule has one.
//
// Each work-item of a CPU has tables of its own. A GPU has one table. Each group has copies of its
// last keys in local memory, and with ALL_LOCAL of every key. The last keys matter most: they are
// the uncounted slots, and all the elements outside the bins would wait their turn at those few
// words.

#include "histogram/tally/addend.cl"
#include "histogram/tally/locate.cl"

typedef struct {
  global const Stored* values;
  global const uint* cells;
  global const uchar* mask;
  global const W* weights;
  const Rule* rule;
  global const Comparable* tree;
  const Tables* tables;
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

INLINE uint UncountedKey(const Rule* rule, const Tables* tables, uint cell, uint slot) {
  // A point that has missed the bins of an earlier input counts as above.
  const uint which = slot < rule->bins ? kAbove : slot - rule->bins;
  return tables->all_bins + (HAS_CELLS ? cell * tables->uncounted_stride : 0) + which;
}

// An element that is not to be counted gets a spare key.
INLINE void FindAdditions(const Sources* sources, Batch batch, Additions* additions) {
  Rule rule = *sources->rule;
  // As a constant, this spares the usual integer bins two long multiplications.
  if (!HAS_FRACTION) rule.fraction = 0;
  const Tables tables = *sources->tables;
  READ_BATCH(STORED, values, sources->values, batch)
#if HAS_CELLS
  READ_BATCH(uint, cells, sources->cells, batch)
#endif
#if MASKED
  READ_BATCH(uchar, mask, sources->mask, batch)
#endif
#if WEIGHTED
  READ_BATCH(W, weights, sources->weights, batch)
#endif
  uint slots[BATCH];
  FindSlots(RULE, &rule, sources->tree, values, SIZE_OF(batch), slots);
  FOR_EACH(i, SIZE_OF(batch)) {
#if HAS_CELLS
    const uint cell = cells[i];
#else
    const uint cell = 0;
#endif
    const uint bin = NextCell(&rule, cell, slots[i]);
    const uint uncounted = UncountedKey(&rule, &tables, cell, slots[i]);
    uint key = (bin != OUTSIDE ? bin : uncounted) - tables.first_key;
    const uint spare_key = tables.keys + i % (kSpareKeys / 2);
    if (key >= tables.keys || i >= batch.count) key = spare_key;
#if MASKED
    if (mask[i] == 0) key = spare_key;
#endif
#if WEIGHTED
    // Uncounted slots count elements, whatever their weights.
    const Addend addend = AddendOf(weights[i], &tables, ALL_FINITE);
    additions->words[i] =
        W_IS_FLOAT ? key * tables.words_per_key + (bin != OUTSIDE ? addend.word : 0) : key;
#pragma unroll
    for (int pair = 0; pair < (PARTS + 1) / 2; ++pair) {
      additions->packed[pair][i] = bin != OUTSIDE ? PackParts(&addend, pair) : pair == 0;
    }
#else
    additions->words[i] = key;
#endif
  }
}

INLINE long PartOf(const Additions* additions, int part, uint i) {
  if (!WEIGHTED) return 1;
  const ulong packed = additions->packed[part / 2][i];
  return W_IS_FLOAT ? (int)(packed >> 32 * (part % 2)) : (long)packed;
}

#if CPU_SHAPE

// Elements that are added between one round of prefetches and the next.
#define STRIP 16

INLINE bool IsMaskedOut(const Sources* sources, Batch batch) {
  if (!MASKED) return false;
  uchar any = 0;
  for (uint i = 0; i < batch.count; ++i) any |= sources->mask[batch.first + i];
  return any == 0;
}

// Adding touches no input, so that is the time to fetch a later batch.
INLINE void PrefetchStrip(const Sources* sources, ulong first) {
  PrefetchBytes((size_t)(sources->values + first), STRIP * T_BYTES);
  if (HAS_CELLS) PrefetchBytes((size_t)(sources->cells + first), STRIP * sizeof(uint));
  if (MASKED) PrefetchBytes((size_t)(sources->mask + first), STRIP);
  if (WEIGHTED) PrefetchBytes((size_t)(sources->weights + first), STRIP * W_BYTES);
}

INLINE void AddElement(const Additions* additions, uint i, global ulong* table) {
  global ulong* const words = table + additions->words[i];
#if PARTS == 1
  *words += PartOf(additions, 0, i);
#else
  // All the digits are added as one vector. Three are followed by a zero.
#if PARTS == 2
  const long2 digits = __builtin_convertvector(as_int2(additions->packed[0][i]), long2);
#else
  const ulong2 packed = (ulong2)(additions->packed[0][i], additions->packed[1][i]);
  const long4 digits = __builtin_convertvector(as_int4(packed), long4);
#endif
  __typeof__(digits + digits) sums;
  __builtin_memcpy(&sums, (const void*)(size_t)words, sizeof(sums));
  sums += digits;
  __builtin_memcpy((void*)(size_t)words, &sums, sizeof(sums));
#endif
}

// Neighbouring elements go to different copies, so that equal ones do not wait for each other.
BATCH_FUNCTION void AddPiece(const Sources* sources, ulong count, global ulong* all_tables,
                             local uint* counters) {
  const ulong copies = sources->tables->copies;
  const ulong table_words = WordsOfTable(*sources->tables);
  global ulong* own[kCpuCopies];
#pragma unroll
  for (int i = 0; i < kCpuCopies; ++i) {
    own[i] = all_tables + (get_global_id(0) * copies + i % copies) * table_words;
  }
  FOR_EACH_BATCH(batch, count) {
    if (IsMaskedOut(sources, batch)) continue;
    Additions additions;
    FindAdditions(sources, batch, &additions);
    uint first = 0;
    for (; first + STRIP <= batch.count; first += STRIP) {
      PrefetchStrip(sources, batch.first + 2 * BATCH + first);
#pragma unroll
      for (int i = 0; i < STRIP; ++i) AddElement(&additions, first + i, own[i % kCpuCopies]);
    }
    for (uint i = first; i < batch.count; ++i) AddElement(&additions, i, own[0]);
  }
}

#else

// GPUs have no quick 64-bit addition in local memory. So a word there is a 32-bit counter for its
// low half and, for weights, a second one `counters` further on that takes the rare carries.
INLINE void AddToLocal(local uint* low, uint counters, long part) {
  const uint before = atomic_add(low, (uint)part);
  const uint high = (uint)(part >> 32) + (before + (uint)part < before ? 1 : 0);
  if (WEIGHTED && high != 0) atomic_add(low + counters, high);
}

// The copies of a word lie side by side, so neighbouring work-items use different banks.
INLINE void AddPiece(const Sources* sources, ulong count, global ulong* table, local uint* low) {
  const uint item = get_local_id(0);
  const uint copies = sources->tables->copies;
  const uint words = sources->tables->keys * sources->tables->words_per_key;
  const uint local_words = min(words, sources->tables->local_keys * sources->tables->words_per_key);
  const uint first_local = ALL_LOCAL ? 0 : words - local_words;
  const uint counters = local_words * copies;
  for (uint i = item; i < (WEIGHTED ? 2 : 1) * counters; i += GROUP) low[i] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_EACH_BATCH(batch, count) {
    Additions additions;
    FindAdditions(sources, batch, &additions);
    FOR_EACH(i, BATCH) {
#pragma unroll
      for (int part = 0; part < PARTS; ++part) {
        const uint word = additions.words[i] + part;
        const long amount = PartOf(&additions, part, i);
        if (word >= words || amount == 0) continue;
        if (word >= first_local) {
          AddToLocal(low + (word - first_local) * copies + (item & (copies - 1)), counters, amount);
        } else {
          atom_add(table + word, (ulong)amount);
        }
      }
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint word = item; word < local_words; word += GROUP) {
    ulong total = 0;
    for (uint copy = 0; copy < copies; ++copy) {
      const uint counter = word * copies + ((word + copy) & (copies - 1));
      total += WEIGHTED ? upsample(low[counters + counter], low[counter]) : low[counter];
    }
    if (total != 0) atom_add(table + first_local + word, total);
  }
}

#endif

kernel GROUP_OF(GROUP) void Tally(global const Stored* restrict values, Piece piece, Rule rule,
                                  global const Comparable* restrict tree,
                                  global const uint* restrict cells,
                                  global const uchar* restrict mask,
                                  global const W* restrict weights, Tables tables,
                                  global ulong* restrict all_tables, local uint* counters) {
  const Sources sources = {.values = values + piece.first_value,
                           .cells = cells,
                           .mask = mask + piece.first_mask,
                           .weights = weights + piece.first_weight,
                           .rule = &rule,
                           .tree = tree,
                           .tables = &tables};
  AddPiece(&sources, piece.count, all_tables, counters);
}
