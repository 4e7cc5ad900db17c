// The filter without tensor cores, over the float32 copy of filter_layout.cl. A work-item takes a
// few queries and a slice of the points, and keeps their margins with one panel in registers.
// Neighbouring work-items take the same points, which a cache then serves.

#include "knn/candidates.cl"
#include "knn/filter_layout.cl"

// Six by 16 margins fill 12 of the 16 registers of AVX2.
#define QUERIES (GPU_SHAPE ? 4 : 6)
#define UNROLLED _Pragma("unroll")

INLINE bool AllNegative(int16 values) {
  const int8 eight = values.lo & values.hi;
  const int4 four = eight.lo & eight.hi;
  const int2 two = four.lo & four.hi;
  return (two.x & two.y) < 0;
}

kernel void Filter(Sweep sweep, global const float* restrict queries,
                   global const float16* restrict points, global const float16* restrict offsets,
                   global Progress* progress, global uint* lists) {
  const uint first_query = get_global_id(0) % sweep.query_groups * QUERIES;
  const uint begin = sweep.begin + get_global_id(0) / sweep.query_groups * sweep.slice;
  const uint end = min(begin + sweep.slice, sweep.end);
  global const float* query_panel = queries + EncodedIndex(first_query, 0, sweep.steps, true);
  float thresholds[QUERIES];
  UNROLLED for (uint q = 0; q < QUERIES; ++q) {
    thresholds[q] = ThresholdOf(sweep, progress, first_query + q);
  }

  for (uint position = begin; position < end; position += POINT_PANEL) {
    global const float16* panel = points + (ulong)(position / POINT_PANEL) * sweep.steps;
    float16 margins[QUERIES];
    UNROLLED for (uint q = 0; q < QUERIES; ++q) margins[q] =
        offsets[position / POINT_PANEL] - thresholds[q];
    global const float* coordinates = query_panel;
    for (uint j = 0; j < sweep.steps; ++j, coordinates += QUERY_PANEL) {
      const float16 point = panel[j];
      UNROLLED for (uint q = 0; q < QUERIES; ++q) {
        margins[q] = fma((float16)coordinates[q], point, margins[q]);
      }
    }

    int16 signs = -1;
    UNROLLED for (uint q = 0; q < QUERIES; ++q) signs &= as_int16(margins[q]);
    if (AllNegative(signs)) continue;
    float spilled[QUERIES * POINT_PANEL];
    UNROLLED for (uint q = 0; q < QUERIES; ++q) vstore16(margins[q], q, spilled);
    for (uint q = 0; q < QUERIES; ++q) {
      if (AllNegative(as_int16(vload16(q, spilled)))) continue;
      for (uint p = 0; p < POINT_PANEL; ++p) {
        if (spilled[q * POINT_PANEL + p] >= 0) {
          AddCandidate(sweep, progress, lists, first_query + q, position + p);
        }
      }
    }
  }
}
