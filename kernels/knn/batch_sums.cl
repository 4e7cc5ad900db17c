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

INLINE real4 ChainsFrom(uint j, global const Coordinate* query, global const Point* point, uint d,
                        bool aligned) {
  const uint whole = d / (DEPTH * CHAINS) * (DEPTH * CHAINS);
  real4 chains = 0;
#pragma unroll 1
  for (; j < whole; j += DEPTH * CHAINS) {
    chains = AddTerms(chains, query, point, j, d, aligned, false);
  }
  return whole < d ? AddTerms(chains, query, point, j, d, aligned, true) : chains;
}

// The sum of four of the CHAINS, for a `d` above MAX_ONE_CHAIN. Four work-items that take the four
// quarters of one point together read whole memory sectors.
INLINE real SumOfQuarter(global const Coordinate* query, global const Point* point, uint d,
                         uint quarter) {
  return FoldFour(query, d % 4 == 0 ? ChainsFrom(4 * quarter, query, point, d, true)
                                    : ChainsFrom(4 * quarter, query, point, d, false));
}

// Returns the ExactSum of the point at this work-item's `place`. The whole group must call it.
// Work-items that have no point pass NO_ROW, and come after all that have one. `quarters` is a
// [batch, 4] array.
INLINE real SumOfBatch(global const Coordinate* query, global const Point* points, uint d,
                       uint place, local uint* batch, local real* quarters) {
  const uint me = get_local_id(0);
  batch[me] = place;
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint size = get_local_size(0);
  for (uint at = me; d > MAX_ONE_CHAIN && at < 4 * size && batch[at / 4] != NO_ROW; at += size) {
    quarters[at] = SumOfQuarter(query, points + (ulong)batch[at / 4] * d, d, at % 4);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (place == NO_ROW) return INFINITY;
  if (d > MAX_ONE_CHAIN) return FoldFour(query, vload4(me, quarters));
  return SumOfOneChain(query, points + (ulong)place * d, d);
}
