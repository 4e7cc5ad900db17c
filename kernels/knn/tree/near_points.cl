// How one work-item compares its query with several points of the tree, in the GPU shape. The query
// has DIMS coordinates.

#include "knn/tree/walk.cl"

// Shifts `bits` left, and sets the lowest bit if `sum` is above `most`.
INLINE uint AppendIsBeyond(uint bits, real sum, real most) {
#if defined(NVIDIA_PTX)
  // Shifting in the sign of the difference is cheaper than comparing.
  __asm__("shf.l.wrap.b32 %0, %1, %0, 1;" : "+r"(bits) : "r"(LeadingBits(most - sum)));
  return bits;
#else
  return 2 * bits + (sum > most);
#endif
}

// Which of the `count` points from position `start` have a sum of at most `most`, as bits. They lie
// in one block, and `count` is a constant multiple of 4. `sums`, unless null, gets all their sums.
INLINE uint MeasurePoints(const Coordinate* query, global const real* points, uint start, int count,
                          real most, real* sums) {
  global const real4* fours = (global const real4*)(points + SlotOf(start, 0, DIMS));
  uint beyond = 0;
#pragma unroll
  for (int i = count / 4 - 1; i >= 0; --i) {
    real4 four = 0;
#pragma unroll
    for (uint axis = 0; axis < DIMS; ++axis) {
      four = ADD_TERM(4, four, query[axis], fours[axis * LANES / 4 + i]);
    }
    const real each[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int j = 3; j >= 0; --j) {
      beyond = AppendIsBeyond(beyond, each[j], most);
      if (sums) sums[4 * i + j] = each[j];
    }
  }
  return ~beyond;
}

INLINE uint BitsOfNear(const Coordinate* query, global const real* points, uint start, int count,
                       real most) {
  return MeasurePoints(query, points, start, count, most, 0);
}

INLINE real SumOfPoint(const Coordinate* query, global const real* points, uint position) {
  global const real* point = points + SlotOf(position, 0, DIMS);
  real sum = 0;
#pragma unroll
  for (uint axis = 0; axis < DIMS; ++axis) {
    sum = ADD_TERM(SCALAR, sum, query[axis], point[axis * LANES]);
  }
  return sum;
}
