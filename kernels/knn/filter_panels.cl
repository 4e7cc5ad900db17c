// The filter without tensor cores, over the float32 or int16 panels of filter_layout.cl. A
// work-item takes a few queries and a slice of the points, and keeps their margins with one panel
// in registers. Neighbouring work-items take the same points, which a cache then serves.

#include "knn/sweep.cl"

// Six by 16 margins fill 12 of the 16 registers of AVX2.
#define QUERIES (GPU_SHAPE ? 4 : 6)

// Adds the products of one word of a query with that word of 16 points.
INLINE margin16 AddProducts(margin16 margins, margin query, margin16 points) {
#if CODE_IS_FLOAT
  return fma((float16)query, points, margins);
#elif defined(__AVX2__)
  const short16 pairs = as_short16((int8)query);
  return margins + (int16)(__builtin_ia32_pmaddwd256(pairs, as_short16(points.lo)),
                           __builtin_ia32_pmaddwd256(pairs, as_short16(points.hi)));
#else
  return margins + (query << 16 >> 16) * (points << 16 >> 16) + (query >> 16) * (points >> 16);
#endif
}

kernel void Filter(Sweep sweep, global const margin* restrict queries,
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

  for (uint position = begin; position < end; position += POINT_PANEL) {
    global const margin16* panel = points + (ulong)(position / POINT_PANEL) * sweep.steps;
    margin16 margins[QUERIES];
    UNROLLED for (uint q = 0; q < QUERIES; ++q) {
      margins[q] = offsets[position / POINT_PANEL] - thresholds[q];
    }
    global const margin* words = query_panel;
    for (uint step = 0; step < sweep.steps; ++step, words += QUERY_PANEL) {
      const margin16 point_words = panel[step];
      UNROLLED for (uint q = 0; q < QUERIES; ++q) {
        margins[q] = AddProducts(margins[q], words[q], point_words);
      }
    }

    int16 all_signs = -1;
    UNROLLED for (uint q = 0; q < QUERIES; ++q) all_signs &= as_int16(margins[q]);
    if (AllNegative(all_signs.lo & all_signs.hi)) continue;
    // A copy, so that indexing it does not move the margins out of their registers.
    union {
      int16 panel;
      int each[POINT_PANEL];
    } signs[QUERIES];
    UNROLLED for (uint q = 0; q < QUERIES; ++q) signs[q].panel = as_int16(margins[q]);
    for (uint q = 0; q < QUERIES; ++q) {
      if (AllNegative(signs[q].panel.lo & signs[q].panel.hi)) continue;
      for (uint p = 0; p < POINT_PANEL; ++p) {
        if (signs[q].each[p] >= 0) {
          AddCandidate(sweep, progress, lists, first_query + q, position + p);
        }
      }
    }
  }
}
