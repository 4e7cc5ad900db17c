// Adds a piece of the input to the tables. MASKED, WEIGHTED and HAS_CELLS say which of the other
// arrays there are. A cell is the number of an element's histogram, or what locate.cl made of its
// coordinates before this last one.
//
// Each work-item of a CPU has tables of its own. A GPU has one table, to which its work-items add
// directly or, with IN_LOCAL, by way of their group's copies in local memory.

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
  Part parts[PARTS][BATCH];
} Additions;

INLINE uint UncountedKey(const Rule* rule, const Tables* tables, uint cell, uint slot) {
  // A point that has missed the bins of an earlier input counts as above.
  const uint which = slot < rule->bins ? kAbove : slot - rule->bins;
  return tables->all_bins + (HAS_CELLS ? cell * tables->uncounted_stride : 0) + which;
}

// An element that is not to be counted gets a spare key.
INLINE void FindAdditions(const Sources* sources, Batch batch, Additions* restrict additions) {
  const Rule rule = *sources->rule;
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
    const uint spare_key = tables.keys + i % kSpareKeys;
    if (key >= tables.keys || i >= batch.count) key = spare_key;
#if MASKED
    if (mask[i] == 0) key = spare_key;
#endif
#if WEIGHTED
    // Uncounted slots count elements, whatever their weights.
    const Addend addend = AddendOf(weights[i], &tables);
    additions->words[i] =
        W_IS_FLOAT ? key * tables.words_per_key + (bin != OUTSIDE ? addend.word : 0) : key;
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      additions->parts[part][i] = bin != OUTSIDE ? addend.parts[part] : part == 0;
    }
#else
    additions->words[i] = key;
#endif
  }
}

INLINE long PartOf(const Additions* additions, int part, uint i) {
  return WEIGHTED ? additions->parts[part][i] : 1;
}

#if CPU_SHAPE

// Neighbouring elements go to different copies, so that equal ones do not wait for each other.
INLINE void AddPiece(const Sources* sources, ulong count, global ulong* all_tables,
                     local uint* counters) {
  const uint copies = sources->tables->copies;
  const uint table_words = WordsOfTable(*sources->tables);
  global ulong* const own = all_tables + get_global_id(0) * copies * table_words;
  FOR_EACH_BATCH(batch, count) {
    Additions additions;
    FindAdditions(sources, batch, &additions);
    FOR_EACH(i, batch.count) additions.words[i] += (i & (copies - 1)) * table_words;
#pragma unroll 4
    for (uint i = 0; i < batch.count; ++i) {
      global ulong* const words = own + additions.words[i];
#pragma unroll
      for (int part = 0; part < PARTS; ++part) words[part] += PartOf(&additions, part, i);
    }
  }
}

#else

// GPUs have no quick 64-bit addition in local memory. So a word there is a 32-bit counter and, for
// weights, a second one `counters` further on that takes the rare carries.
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
  const uint counters = words * copies;
#if IN_LOCAL
  for (uint i = item; i < (WEIGHTED ? 2 : 1) * counters; i += GROUP) low[i] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  FOR_EACH_BATCH(batch, count) {
    Additions additions;
    FindAdditions(sources, batch, &additions);
    FOR_EACH(i, BATCH) {
#pragma unroll
      for (int part = 0; part < PARTS; ++part) {
        const uint word = additions.words[i] + part;
        const long amount = PartOf(&additions, part, i);
        if (word >= words || amount == 0) continue;
        if (IN_LOCAL) {
          AddToLocal(low + word * copies + (item & (copies - 1)), counters, amount);
        } else {
          atom_add(table + word, (ulong)amount);
        }
      }
    }
  }
#if IN_LOCAL
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint word = item; word < words; word += GROUP) {
    ulong total = 0;
    for (uint copy = 0; copy < copies; ++copy) {
      const uint counter = word * copies + ((word + copy) & (copies - 1));
      total += WEIGHTED ? upsample(low[counters + counter], low[counter]) : low[counter];
    }
    if (total != 0) atom_add(table + word, total);
  }
#endif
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
