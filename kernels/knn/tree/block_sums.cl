// Compares one query with a block of LANES boxes or points. The lanes are those of a vector in the
// CPU shape, and the work-items of a group in the GPU shape.

#include "knn/tree/walk.cl"

#define NO_LANE 0xFFFFFFFFu

#if GPU_SHAPE
#include "knn/tree/lanes_gpu.cl"
#define TEAM LANES
#define LANES_WIDTH SCALAR
#else
#include "knn/tree/lanes_cpu.cl"
#define TEAM 1
#define LANES_WIDTH LANES
#endif

#if DIMS
#define QUERY_SPACE private
#else
#define QUERY_SPACE global
#endif

INLINE Lanes AddAxis(Lanes sums, Coordinate x, global const real* block, bool of_boxes, uint axis) {
  if (of_boxes) {
    Lanes low, high;
    LoadSides(block + (size_t)axis * LANES * 2, &low, &high);
    return ADD_GAP(LANES_WIDTH, sums, x, low, high);
  }
  const Lanes place = LoadLanes(block + (size_t)axis * LANES);
  return ADD_TERM(LANES_WIDTH, sums, x, place);
}

// ExactSum for each point of a block, or the bound of each box.
INLINE Lanes BlockSums(QUERY_SPACE const Coordinate* query, global const real* block, bool of_boxes,
                       uint d) {
#if MANY_CHAINS
  Lanes quarters[4];
#pragma unroll
  for (uint quarter = 0; quarter < 4; ++quarter) {
    Lanes chains[4] = {(Lanes)0, (Lanes)0, (Lanes)0, (Lanes)0};
    for (uint j = 4 * quarter; j < d; j += CHAINS) {
#pragma unroll
      for (uint i = 0; i < 4; ++i) {
        if (j + i < d) chains[i] = AddAxis(chains[i], query[j + i], block, of_boxes, j + i);
      }
    }
    quarters[quarter] = FOLD_FOUR(LANES_WIDTH, *query, chains[0], chains[1], chains[2], chains[3]);
  }
  const Lanes sums =
      FOLD_FOUR(LANES_WIDTH, *query, quarters[0], quarters[1], quarters[2], quarters[3]);
#else
  Lanes sums = 0;
#if DIMS
#pragma unroll
#endif
  for (uint axis = 0; axis < d; ++axis) sums = AddAxis(sums, query[axis], block, of_boxes, axis);
#endif
  return of_boxes ? LOWER_BOUND(sums, d) : sums;
}

// Blocks on the way from the root to a leaf, at the greatest depth.
#define MAX_TIERS 8
