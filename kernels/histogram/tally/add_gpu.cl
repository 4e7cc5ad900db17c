// Adds a piece of the input to the one table of the GPU shape.
//
// Each group has copies of the table's last keys in local memory, and with ALL_LOCAL of every key.
// The last keys matter most: they are the uncounted slots, and all the elements outside the bins
// would wait their turn at those few words.

#include "histogram/tally/additions.cl"

// A group's copies of the words from `first` up to `end`. The copies of a word lie side by side, so
// neighbouring work-items use different banks.
//
// GPUs have no quick 64-bit addition in local memory. So a word there is a 32-bit counter for its
// low half and, for weights, a second one that takes the rare carries.
typedef struct {
  local uint* low;
  local uint* high;
  uint first;
  uint end;
  uint copies;
} LocalWords;

INLINE void AddToLocal(const LocalWords* words, const Additions* additions, uint i) {
  const uint first = (additions->words[i] - words->first) * words->copies +
                     (get_local_id(0) & (words->copies - 1));
  uint before[PARTS];
#pragma unroll
  for (int part = 0; part < PARTS; ++part) {
    before[part] =
        atomic_add(words->low + first + part * words->copies, (uint)PartOf(additions, part, i));
  }
#pragma unroll
  for (int part = 0; part < PARTS; ++part) {
    const uint carry = (before[part] + (ulong)PartOf(additions, part, i)) >> 32;
    if (WEIGHTED && carry != 0) atomic_add(words->high + first + part * words->copies, carry);
  }
}

INLINE void FlushLocal(const LocalWords* words, global ulong* table) {
  for (uint word = get_local_id(0); word < words->end - words->first; word += GROUP) {
    ulong total = 0;
    for (uint copy = 0; copy < words->copies; ++copy) {
      const uint counter = word * words->copies + ((word + copy) & (words->copies - 1));
      total += upsample(WEIGHTED ? words->high[counter] : 0, words->low[counter]);
    }
    if (total != 0) atom_add(table + words->first + word, total);
  }
}

// An H100 adds to an aligned pair of words in global memory as quickly as to one, if neighbouring
// work-items do it at once. So a group hands the parts of float weights around: each element gets
// a team, which has a work-item for each part.
#define HANDS_OVER (PARTS > 1 && !ALL_LOCAL)
#define TEAM (PARTS == 3 ? 4 : 2)
#define NO_WORD UINT_MAX

typedef struct {
  uint word;
  int parts[PARTS];
} Handed;

INLINE void AddHanded(local const Handed* handed, global ulong* table) {
  const uint part = get_local_id(0) % TEAM;
  if (part >= PARTS) return;
#pragma unroll
  for (uint i = 0; i < BATCH * TEAM; ++i) {
    local const Handed* element = handed + i * (GROUP / TEAM) + get_local_id(0) / TEAM;
    const long amount = element->parts[part];
    if (element->word == NO_WORD || amount == 0) continue;
    atom_add(table + element->word + part, (ulong)amount);
  }
}

// Adds the elements of a batch, or leaves them in `handed`. Returns whether a weight was lost.
INLINE bool AddBatch(const Sources* sources, Batch batch, const LocalWords* words,
                     local Handed* handed, global ulong* table) {
  Additions additions;
  const bool has_lost = FindAdditions(sources, batch, &additions);
  FOR_EACH(i, BATCH) {
    const uint word = additions.words[i];
    const bool is_global = !ALL_LOCAL && word < words->first;
    if (!is_global && word < words->end) AddToLocal(words, &additions, i);
    if (HANDS_OVER) {
      local Handed* own = handed + i * GROUP + get_local_id(0);
      own->word = is_global ? word : NO_WORD;
#pragma unroll
      for (int part = 0; part < PARTS; ++part) own->parts[part] = PartOf(&additions, part, i);
    } else if (is_global) {
      atom_add(table + word, (ulong)PartOf(&additions, 0, i));
    }
  }
  return has_lost;
}

INLINE bool AreAligned(const Sources* sources) {
  bool aligned = (!MASKED || IS_ALIGNED(sources->mask)) &&
                 (!WEIGHTED || IS_ALIGNED(sources->weights)) &&
                 (!HAS_CELLS || IS_ALIGNED(sources->cells));
#pragma unroll
  for (int c = 0; c < COORDINATES; ++c) aligned &= IS_ALIGNED(sources->values[c]);
  return aligned;
}

// `count` is below 2^31. `handed` has room for a batch of each work-item.
INLINE void AddPiece(const Sources* sources, ulong count, global ulong* table, local uint* counters,
                     local Handed* handed) {
  const Tables* tables = sources->tables;
  const uint end = tables->keys * tables->words_per_key;
  const uint local_words = min(end, tables->local_keys * tables->words_per_key);
  const uint halves = local_words * tables->copies;
  const LocalWords words = {counters, counters + halves, ALL_LOCAL ? 0 : end - local_words, end,
                            tables->copies};
  for (uint i = get_local_id(0); i < (WEIGHTED ? 2 : 1) * halves; i += GROUP) counters[i] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  const bool are_aligned = AreAligned(sources);
  const uint stride = get_global_size(0) * BATCH;
  bool has_lost = false;
  // The whole group takes each turn, so that it can meet at barriers.
  for (uint start = get_group_id(0) * GROUP * BATCH; start < (uint)count; start += stride) {
    const uint first = start + get_local_id(0) * BATCH;
    if (are_aligned && first + BATCH <= (uint)count) {
      has_lost |= AddBatch(sources, (Batch){first, BATCH, count, true}, &words, handed, table);
    } else {
      // A batch past the end has no elements, but reads the last one.
      const Batch batch =
          first < count ? BatchAt(first, count) : (Batch){count - 1, 0, count, false};
      has_lost |= AddBatch(sources, batch, &words, handed, table);
    }
    if (HANDS_OVER) {
      barrier(CLK_LOCAL_MEM_FENCE);
      AddHanded(handed, table);
      barrier(CLK_LOCAL_MEM_FENCE);
    }
  }
  if (has_lost) atomic_max(&sources->guess->has_lost, 1U);
  barrier(CLK_LOCAL_MEM_FENCE);
  FlushLocal(&words, table);
}
