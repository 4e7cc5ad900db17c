// The sums of one query and a batch of points, one for each work-item of a GPU's group. If each
// work-item read a long row by itself, most of every memory access would go unused.

#include "knn/exact_sum.cl"

// Loads that a work-item has under way at once, from each row. Tuned on an H100.
#define DEPTH 4

// Adds DEPTH terms to each of the four chains that start at coordinate `j`.
INLINE real4 AddTerms(real4 chains, global const Coordinate* query, global const Point* point,
                      uint j, uint d, bool aligned, bool near_end) {
  FourCoordinates of_query[DEPTH];
  real4 of_point[DEPTH];
#pragma unroll
  for (uint i = 0; i < DEPTH; ++i, j += CHAINS) {
    of_point[i] =
        near_end ? LoadUpToFourPoints(point, j, d, aligned) : LoadFourPoints(point, j, aligned);
    of_query[i] = LoadFourCoordinates(query, j, d, aligned, near_end);
  }
#pragma unroll
  for (uint i = 0; i < DEPTH; ++i) chains = ADD_TERM(4, chains, of_query[i], of_point[i]);
  return chains;
}

// Four work-items share a candidate, so that together they read whole memory sectors. Each takes
// four of the CHAINS, and leaves their sum in `quarters`, a [batch, 4] array.
INLINE void SumQuarters(global const Coordinate* query, global const Point* points, uint d,
                        bool aligned, local const uint* batch, local real* quarters) {
  const uint size = get_local_size(0);
  const uint whole = d / (DEPTH * CHAINS) * (DEPTH * CHAINS);
  for (uint at = get_local_id(0); at < 4 * size && batch[at / 4] != NO_ROW; at += size) {
    global const Point* point = points + (ulong)batch[at / 4] * d;
    real4 chains = 0;
    uint j = at % 4 * 4;
#pragma unroll 1
    for (; j < whole; j += DEPTH * CHAINS) {
      chains = AddTerms(chains, query, point, j, d, aligned, false);
    }
    if (whole < d) chains = AddTerms(chains, query, point, j, d, aligned, true);
    quarters[at] = FoldFour(query, chains);
  }
}

// Returns the ExactSum of the point at this work-item's `place`. The whole group must call it.
// Work-items that have no point pass NO_ROW, and come after all that have one.
INLINE real SumOfBatch(global const Coordinate* query, global const Point* points, uint d,
                       uint place, local uint* batch, local real* quarters) {
  const uint me = get_local_id(0);
  batch[me] = place;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (d > MAX_ONE_CHAIN) {
    if (d % 4 == 0) {
      SumQuarters(query, points, d, true, batch, quarters);
    } else {
      SumQuarters(query, points, d, false, batch, quarters);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (place == NO_ROW) return INFINITY;
  if (d > MAX_ONE_CHAIN) return FoldFour(query, vload4(me, quarters));
  return SumOfOneChain(query, points + (ulong)place * d, d);
}
