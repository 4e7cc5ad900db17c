// The screen without tensor cores, over the float32 or int16 panels of layout.cl. A work-item takes
// a few queries and a slice of the points, and keeps their scores with one or two panels in
// registers. Neighbouring work-items take the same points, which a cache then serves.

#include "knn/brute_force/screen/sweep.cl"

// Six queries by 16 points fill 12 of the 16 registers of AVX2. With AVX-512 it takes twice as many
// points to keep the multipliers busy.
#define QUERIES (GPU_SHAPE ? 4 : 6)
#if CPU_SHAPE && defined(__AVX512BW__)
#define HAS_WIDE_VECTORS 1
#define PANELS 2
#else
#define HAS_WIDE_VECTORS 0
#define PANELS 1
#endif

// Adds the products of one word of a query with that word of 16 points.
INLINE score16 AddProducts(score16 scores, score query, score16 points) {
#if CODE_IS_FLOAT
  return fma((float16)query, points, scores);
#elif HAS_WIDE_VECTORS && defined(HOST_HAS_VNNI)
  // A driver that does not know the processor will not use this instruction by itself.
  __asm__("vpdpwssd %2, %1, %0" : "+v"(scores) : "v"((int16)query), "v"(points));
  return scores;
#elif HAS_WIDE_VECTORS
  typedef short Codes __attribute__((ext_vector_type(32)));
  return scores + __builtin_ia32_pmaddwd512(__builtin_astype((int16)query, Codes),
                                            __builtin_astype(points, Codes));
#elif defined(__AVX2__)
  const short16 pairs = as_short16((int8)query);
  return scores + (int16)(__builtin_ia32_pmaddwd256(pairs, as_short16(points.lo)),
                          __builtin_ia32_pmaddwd256(pairs, as_short16(points.hi)));
#else
  return scores + (query << 16 >> 16) * (points << 16 >> 16) + (query >> 16) * (points >> 16);
#endif
}

INLINE bool AllNegative(int8 values) {
  const int4 four = values.lo & values.hi;
  const int2 two = four.lo & four.hi;
  return (two.x & two.y) < 0;
}

// Bit i stands for value i.
INLINE uint BitsNotNegative(int16 values) {
#ifdef __AVX2__
  return 0xFFFF ^ (__builtin_ia32_movmskps256(as_float8(values.lo)) |
                   __builtin_ia32_movmskps256(as_float8(values.hi)) << 8);
#else
  const int8 low = (int8)(1, 2, 4, 8, 16, 32, 64, 128);
  const int8 eight = (values.lo >= 0 & low) | (values.hi >= 0 & low << 8);
  const int4 four = eight.lo | eight.hi;
  return four.x | four.y | four.z | four.w;
#endif
}

// `of_query` has one query's scores with the points from `position` on.
INLINE void ListPassed(SweepArguments sweep, Lists lists, uint query, score threshold,
                       uint position, const score16* of_query) {
  uint passed = 0;
  UNROLLED for (uint p = 0; p < PANELS; ++p) {
    passed |= BitsNotNegative(as_int16(of_query[p] - threshold)) << p * POINT_PANEL;
  }
  if (passed == 0) return;
  // Only this copy is indexed by a variable, so that the scores themselves can stay in registers.
  score copy[PANELS * POINT_PANEL];
  UNROLLED for (uint p = 0; p < PANELS; ++p) vstore16(of_query[p], p, copy);
  uint place = TakePlaces(sweep, lists, query, popcount(passed));
  for (; passed != 0; passed &= passed - 1) {
    const uint i = 31 - clz(passed & -passed);
    FillPlace(sweep, lists, query, place++, position + i, as_uint(copy[i]));
  }
}

kernel void Screen(SweepArguments sweep, global const score* restrict queries,
                   global const score16* restrict points, global const score16* restrict offsets,
                   LIST_PARAMETERS) {
  const Lists lists = LISTS;
  const uint first_query = (uint)get_global_id(0) % sweep.query_groups * QUERIES;
  const uint begin = sweep.begin + (uint)get_global_id(0) / sweep.query_groups * sweep.slice;
  const uint end = min(begin + sweep.slice, sweep.end);
  global const score* query_panel = queries + WordIndex(first_query, 0, sweep.steps, true);
  score thresholds[QUERIES];
  UNROLLED for (uint q = 0; q < QUERIES; ++q) {
    thresholds[q] = ThresholdOf(sweep, lists, first_query + q);
  }

  for (uint position = begin; position < end; position += PANELS * POINT_PANEL) {
    const uint first_panel = position / POINT_PANEL;
    score16 scores[QUERIES][PANELS];
    UNROLLED for (uint p = 0; p < PANELS; ++p) {
      UNROLLED for (uint q = 0; q < QUERIES; ++q) { scores[q][p] = offsets[first_panel + p]; }
    }
    global const score* words = query_panel;
    for (uint step = 0; step < sweep.steps; ++step, words += QUERY_PANEL) {
      UNROLLED for (uint p = 0; p < PANELS; ++p) {
        const score16 point_words = points[(ulong)(first_panel + p) * sweep.steps + step];
        UNROLLED for (uint q = 0; q < QUERIES; ++q) {
          scores[q][p] = AddProducts(scores[q][p], words[q], point_words);
        }
      }
    }

    int16 all_signs = -1;
    UNROLLED for (uint p = 0; p < PANELS; ++p) {
      UNROLLED for (uint q = 0; q < QUERIES; ++q) all_signs &=
          as_int16(scores[q][p] - thresholds[q]);
    }
    if (AllNegative(all_signs.lo & all_signs.hi)) continue;
    UNROLLED for (uint q = 0; q < QUERIES; ++q) {
      ListPassed(sweep, lists, first_query + q, thresholds[q], position, scores[q]);
    }
  }
}
