// The screen without tensor cores, over the float32 or int16 panels of layout.cl. A work-item takes
// a few queries and a slice of the points, and keeps their margins with one or two panels in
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
INLINE margin16 AddProducts(margin16 margins, margin query, margin16 points) {
#if CODE_IS_FLOAT
  return fma((float16)query, points, margins);
#elif HAS_WIDE_VECTORS && defined(HOST_HAS_VNNI)
  // A driver that does not know the processor will not use this instruction by itself.
  __asm__("vpdpwssd %2, %1, %0" : "+v"(margins) : "v"((int16)query), "v"(points));
  return margins;
#elif HAS_WIDE_VECTORS
  typedef short Codes __attribute__((ext_vector_type(32)));
  return margins + __builtin_ia32_pmaddwd512(__builtin_astype((int16)query, Codes),
                                             __builtin_astype(points, Codes));
#elif defined(__AVX2__)
  const short16 pairs = as_short16((int8)query);
  return margins + (int16)(__builtin_ia32_pmaddwd256(pairs, as_short16(points.lo)),
                           __builtin_ia32_pmaddwd256(pairs, as_short16(points.hi)));
#else
  return margins + (query << 16 >> 16) * (points << 16 >> 16) + (query >> 16) * (points >> 16);
#endif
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

// Bit i of passed[q] says that the point at `position + i` goes in the list of query q.
INLINE void ListPassed(SweepArguments sweep, uint first_query, uint position, const uint* passed,
                       global Progress* progress, global uint* lists) {
  for (uint q = 0; q < QUERIES; ++q) {
    uint slot = TakeSlots(sweep, progress, first_query + q, popcount(passed[q]));
    for (uint bits = passed[q]; bits != 0; bits &= bits - 1) {
      FillSlot(sweep, lists, first_query + q, slot++, position + 31 - clz(bits & -bits));
    }
  }
}

kernel void Screen(SweepArguments sweep, global const margin* restrict queries,
                   global const margin16* restrict points, global const margin16* restrict offsets,
                   global Progress* progress, global uint* lists) {
  const uint first_query = (uint)get_global_id(0) % sweep.query_groups * QUERIES;
  const uint begin = sweep.begin + (uint)get_global_id(0) / sweep.query_groups * sweep.slice;
  const uint end = min(begin + sweep.slice, sweep.end);
  global const margin* query_panel = queries + WordIndex(first_query, 0, sweep.steps, true);
  margin thresholds[QUERIES];
  UNROLLED for (uint q = 0; q < QUERIES; ++q) {
    thresholds[q] = ThresholdOf(sweep, progress, first_query + q);
  }

  for (uint position = begin; position < end; position += PANELS * POINT_PANEL) {
    const uint first_panel = position / POINT_PANEL;
    margin16 margins[PANELS][QUERIES];
    UNROLLED for (uint p = 0; p < PANELS; ++p) {
      UNROLLED for (uint q = 0; q < QUERIES; ++q) {
        margins[p][q] = offsets[first_panel + p] - thresholds[q];
      }
    }
    global const margin* words = query_panel;
    for (uint step = 0; step < sweep.steps; ++step, words += QUERY_PANEL) {
      UNROLLED for (uint p = 0; p < PANELS; ++p) {
        const margin16 point_words = points[(ulong)(first_panel + p) * sweep.steps + step];
        UNROLLED for (uint q = 0; q < QUERIES; ++q) {
          margins[p][q] = AddProducts(margins[p][q], words[q], point_words);
        }
      }
    }

    int16 all_signs = -1;
    UNROLLED for (uint p = 0; p < PANELS; ++p) {
      UNROLLED for (uint q = 0; q < QUERIES; ++q) all_signs &= as_int16(margins[p][q]);
    }
    if (AllNegative(all_signs.lo & all_signs.hi)) continue;
    uint passed[QUERIES] = {0};
    UNROLLED for (uint p = 0; p < PANELS; ++p) {
      UNROLLED for (uint q = 0; q < QUERIES; ++q) {
        passed[q] |= BitsNotNegative(as_int16(margins[p][q])) << p * POINT_PANEL;
      }
    }
    ListPassed(sweep, first_query, position, passed, progress, lists);
  }
}
