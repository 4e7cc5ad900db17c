// Divides the points among the nodes, from the root down.
//
// A point's key has its row in the low half, and in the high half its place along the axis of the
// node being split. The least keys go to the left child, as many as it holds. No two keys are
// equal, so duplicates cost no more than other points and divide by row.
//
// Each shape first defines an Arrangement, which has the tree's `shape` and says which point is at
// each position so far, and CoordinateAt(arrangement, position, axis).

#include "knn/tree/layout.cl"

// A node's axis is chosen from the box around at most this many of its points.
#define SAMPLE_SIZE 32

// The i-th place of a sample of `size` places. Its steps are of the golden ratio, which unlike a
// stride do not fall in step with a grid.
INLINE uint SampledPlace(uint i, uint size) { return mul_hi((i + 1) * 0x9E3779B9u, size); }

// The ends of the sample along `axis`.
INLINE real2 MeasureSide(Arrangement points, Range range, uint axis) {
  const uint size = range.end - range.begin;
  if (size == 0) return 0;
  real low = INFINITY;
  real high = -INFINITY;
#pragma unroll 4
  for (uint i = 0; i < SAMPLE_SIZE; ++i) {
    const uint place = size > SAMPLE_SIZE ? SampledPlace(i, size) : min(i, size - 1);
    const real sampled = CoordinateAt(points, range.begin + place, axis);
    low = min(low, sampled);
    high = max(high, sampled);
  }
  return (real2)(low, high);
}

typedef struct {
  // No two axes of a node score the same, and none scores 0.
  ulong score;
  uint node;
  uint axis;
  real2 side;
} ScoredAxis;

// The best of the axes that fall to one of several `workers`. The longest side scores highest or,
// if `cyclic`, the next in turn that has any length.
INLINE ScoredAxis BestAxis(Arrangement points, uint node, uint cyclic, uint worker, uint workers) {
  const Range range = PositionsOf(points.shape, node);
  ScoredAxis best = {0};
  for (uint turn = worker; turn < points.shape.d; turn += workers) {
    const uint axis = (LevelOf(node) + turn) % points.shape.d;
    const real2 side = MeasureSide(points, range, axis);
    const real length = fabs(side.y - side.x);
    const ulong score = upsample(cyclic ? length > 0 : LeadingBits(length), ~turn);
    if (score > best.score) best = (ScoredAxis){score, node, axis, side};
  }
  return best;
}

// Until the boxes are fitted, a split's value is that of a typical point.
INLINE Split SplitAlong(Arrangement points, uint node, uint axis) {
  const Range range = PositionsOf(points.shape, node);
  if (range.begin == range.end) return (Split){0, axis};
  const uint quarter = (range.end - range.begin) / 4;
  const real a = CoordinateAt(points, range.begin + quarter, axis);
  const real b = CoordinateAt(points, range.begin + 2 * quarter, axis);
  const real c = CoordinateAt(points, range.begin + 3 * quarter, axis);
  return (Split){clamp(c, min(a, b), max(a, b)), axis};
}

// Measuring from a typical point lets 32 bits tell float64 points apart, however far from the
// origin they lie.
INLINE ulong KeyOf(real coordinate, uint row, Split split) {
  const uint bits = LeadingBits(coordinate - split.value);
  return upsample(bits >> 31 ? ~bits : bits | 0x80000000u, row);
}
