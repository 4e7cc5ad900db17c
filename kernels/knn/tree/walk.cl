// What the walks of the tree share: their parameters, the order of neighbours and the pruning rule.
//
// A launch answers the queries at places [first, first + count) of `order`, or with those numbers
// if it is null. `sums`, `found`, `k` and the limits are those of SearchTask. A walk counts the
// points that it visits, a box as two. Past `budget` it gives up and adds its query to
// `unfinished`, a list of `*unfinished_count`. DIMS is d, or 0 if that is not compiled in.

#include "knn/eligible.cl"
#include "knn/neighbour.cl"
#include "knn/tree/layout.cl"

#define WALK_PARAMETERS                                                                         \
  TreeShape shape, global const real *restrict points, global const uint *restrict rows,        \
      global const real2 *restrict boxes, global const uint *restrict first_rows,               \
      global const Coordinate *restrict queries, global const uint *restrict order, uint first, \
      uint count, uint k, double limit, global const real *limits, global real *sums,           \
      global uint *found, uint budget, global uint *unfinished, global uint *unfinished_count,  \
      global const uint *eligible

// Only a program with HAS_BITMAP looks at `eligible`, so that the others are as short as can be.
#if HAS_BITMAP
#define MAY_BE_NEIGHBOUR(eligible, row) IsEligible(eligible, row)
#else
#define MAY_BE_NEIGHBOUR(eligible, row) true
#endif

// Stands for a neighbour not yet found: every point within the limit precedes it.
INLINE Neighbour Vacancy(double limit, global const real* limits, uint query) {
  return MakeNeighbour(fabs(LimitOf(limit, limits, query)), NO_ROW);
}

// Whether a node may hold a point that precedes `worst`.
INLINE bool MayImprove(real bound, global const uint* first_rows, uint node, Neighbour worst) {
  return bound < SumOf(worst) || (bound == SumOf(worst) && first_rows[node] < RowOf(worst));
}

// Which of the `width` <= 32 positions from `start` are in `range`, as bits. Some must be.
INLINE uint BitsWithin(Range range, uint start, uint width) {
  return (~0u << sub_sat(range.begin, start)) & (~0u >> (32 - min(range.end - start, width)));
}

INLINE uint HighestBit(uint bits) { return 31 - clz(bits); }
