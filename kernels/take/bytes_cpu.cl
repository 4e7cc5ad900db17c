// Looks up `count` 8-bit indices, from index `first` on, in a table whose rows are one unit each.
// No index is refused.

#include "primitives/wide_loops.cl"
#include "take/lookup.cl"

#if defined(__AVX512BW__) && UNIT_BYTES == 1
typedef short Words __attribute__((ext_vector_type(32)));
typedef ushort UnsignedWords __attribute__((ext_vector_type(32)));

// Each word of the result has, in its low byte, the entry that the same word of `indices` names.
// The table is read as 128 pairs of entries, of which one instruction can pick from 64.
INLINE __attribute__((min_vector_width(512))) UnsignedWords LookUpWords(const Words* pairs,
                                                                        UnsignedWords indices) {
  const Words which = __builtin_astype(indices >> 1, Words);
  const Words low = __builtin_ia32_vpermi2varhi512(pairs[0], which, pairs[1]);
  const Words high = __builtin_ia32_vpermi2varhi512(pairs[2], which, pairs[3]);
  const UnsignedWords pair = __builtin_astype(which < (short)64 ? low : high, UnsignedWords);
  return pair >> ((indices & (ushort)1) << 3);
}

// Does as much of `run` as makes whole vectors, and returns where it stopped.
WIDE_FUNCTION ulong LookUpVectors(const uchar* entries, global const INDEX* indices, Run run,
                                  global uchar* output) {
  Words pairs[4];
  __builtin_memcpy(pairs, entries, sizeof(pairs));
  ulong i = run.begin;
  for (; i + sizeof(Words) <= run.end; i += sizeof(Words)) {
    UnsignedWords both;
    PrefetchBytes((size_t)(indices + i) + 2048, sizeof(Words));
    __builtin_memcpy(&both, (const void*)(size_t)(indices + i), sizeof(both));
    both = (LookUpWords(pairs, both & (ushort)0xff) & (ushort)0xff) | LookUpWords(pairs, both >> 8)
                                                                          << 8;
    __builtin_memcpy((void*)(size_t)(output + i), &both, sizeof(both));
  }
  return i;
}
#else
#define LookUpVectors(entries, indices, run, output) (run).begin
#endif

kernel void Take(global const UNIT* restrict table, Lookup lookup,
                 global const INDEX* restrict indices, global UNIT* restrict output, ulong first,
                 ulong count, global Miss* miss) {
  UNIT entries[256];
  for (uint i = 0; i < 256; ++i) entries[i] = ReadUnit(table, &lookup, RowOf(i), 1, 0);
  const Run run = OwnRun(first, count, CACHE_LINE_BYTES);
  for (ulong i = LookUpVectors(entries, indices, run, output); i < run.end; ++i) {
    output[i] = entries[(uchar)indices[i]];
  }
}
