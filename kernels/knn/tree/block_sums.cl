// Compares one query with a block of LANES boxes or points. The lanes are those of a vector in the
// CPU shape, and the work-items of a group in the GPU shape.

#include "knn/metrics/rough_power.cl"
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

// The lanes whose sum is at most `most`, as bits.
INLINE uint LanesAtMost(Lanes sums, real most, local uint* exchange) {
#if GPU_SHAPE
  return TeamBallot(sums <= most, exchange);
#else
  return LanesWithin(sums, most);
#endif
}

// What a block is measured to: its points, or the nearest or the farthest place in each box.
typedef enum { kPoints, kNearSides, kFarSides } Aim;

INLINE Lanes DifferencesAlong(Coordinate x, global const real* block, Aim aim, uint axis) {
  if (aim == kPoints) {
    const Lanes place = LoadLanes(block + (size_t)axis * LANES);
    return DIFFERENCE(LANES_WIDTH, x, place);
  }
  Lanes low, high;
  LoadSides(block + (size_t)axis * LANES * 2, &low, &high);
  return aim == kNearSides ? GAP(LANES_WIDTH, x, low, high) : FAR_GAP(LANES_WIDTH, x, low, high);
}

INLINE Lanes AddAxis(Lanes sums, Coordinate x, global const real* block, Aim aim, uint axis) {
  const Lanes differences = DifferencesAlong(x, block, aim, axis);
  return ADD_DIFFERENCE(LANES_WIDTH, sums, x, differences);
}

// The sum in each lane of a block, in the steps of ExactSum.
INLINE Lanes BlockSums(QUERY_SPACE const Coordinate* query, global const real* block, Aim aim,
                       uint d) {
#if MANY_CHAINS
  Lanes quarters[4];
#pragma unroll
  for (uint quarter = 0; quarter < 4; ++quarter) {
    Lanes chains[4] = {(Lanes)0, (Lanes)0, (Lanes)0, (Lanes)0};
    for (uint j = 4 * quarter; j < d; j += CHAINS) {
#pragma unroll
      for (uint i = 0; i < 4; ++i) {
        if (j + i < d) chains[i] = AddAxis(chains[i], query[j + i], block, aim, j + i);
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
  for (uint axis = 0; axis < d; ++axis) sums = AddAxis(sums, query[axis], block, aim, axis);
#endif
  return sums;
}

#if TERM == P_NORM
// A little less than BlockSums, in far less time.
INLINE Lanes LowSums(QUERY_SPACE const Coordinate* query, global const real* block, Aim aim,
                     uint d) {
  Lanes largest = 0;
  for (uint axis = 0; axis < d; ++axis) {
    largest = max(largest, fabs(DifferencesAlong(query[axis], block, aim, axis)));
  }
  const Lanes scale = 1 / max(largest, (real)SMALLEST_NORMAL);
  const float p = query->p;
  CONCAT(float, LANES_WIDTH) powers = 0;
  for (uint axis = 0; axis < d; ++axis) {
    powers += ROUGH_TERM(LANES_WIDTH, DifferencesAlong(query[axis], block, aim, axis), scale, p);
  }
  const Lanes root =
      TO_REALS(LANES_WIDTH, CONCAT(RoughPower, LANES_WIDTH)(powers / ROUGH_SUM_EXCESS(d), 1 / p));
  return largest * max(root, (real)1);
}
#else
#define LowSums BlockSums
#endif

// The bound of each box in block `number`.
INLINE Lanes BoxBounds(QUERY_SPACE const Coordinate* query, global const real2* boxes, uint number,
                       uint d) {
  global const real* sides = (global const real*)(boxes + (size_t)number * d * LANES);
  const Lanes sums = LowSums(query, sides, kNearSides, d);
  return LOWER_BOUND(sums, d);
}

// ExactSum for each point of a block. If all of them are above `most`, it may give smaller numbers
// that are too.
INLINE Lanes PointSums(QUERY_SPACE const Coordinate* query, global const real* block, uint d,
                       real most, local uint* exchange) {
#if TERM == P_NORM
  const Lanes low = LowSums(query, block, kPoints, d);
  const Lanes bounds = LOWER_BOUND(low, d);
  if (LanesAtMost(bounds, most, exchange) == 0) return bounds;
#endif
  return BlockSums(query, block, kPoints, d);
}

// Blocks on the way from the root to a leaf, at the greatest depth.
#define MAX_TIERS 8
