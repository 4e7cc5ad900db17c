// Adds a piece of the input to the tables in the CPU shape. Each work-item has tables of its own.

#include "histogram/tally/additions.cl"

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
#pragma unroll
  for (int c = 0; c < COORDINATES; ++c) {
    PrefetchBytes((size_t)(sources->values[c] + first), STRIP * T_BYTES);
  }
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
BATCH_FUNCTION void AddPiece(const Sources* sources, ulong count, global ulong* all_tables) {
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
