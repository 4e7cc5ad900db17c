// Divides the points among the nodes, from the root down.
//
// Each position holds a key: its point's row in the low half, and in the high half the point's
// place along the axis of the node being split. The least keys go to the left child, as many as it
// holds. No two keys are equal, so duplicates cost no more than other points and divide by row.
// `data` is the points as they came, [n, d].

#include "knn/tree/layout.cl"

// A node's axis is chosen from the box around at most this many of its points.
#define SAMPLE_SIZE 32

INLINE real CoordinateAt(TreeShape shape, global const real* data, global const ulong* keys,
                         uint position, uint axis) {
  return data[(size_t)(uint)keys[position] * shape.d + axis];
}

// The width of the sample along `axis`. It is taken in steps of the golden ratio, which unlike a
// stride do not fall in step with a grid.
INLINE real MeasureSide(TreeShape shape, global const real* data, global const ulong* keys,
                        Range range, uint axis) {
  const uint size = range.end - range.begin;
  // Loads that come first are under way together.
  real sampled[SAMPLE_SIZE];
#pragma unroll
  for (uint i = 0; i < SAMPLE_SIZE; ++i) {
    const uint spread = mul_hi((i + 1) * 0x9E3779B9u, size);
    const uint place = size > SAMPLE_SIZE ? spread : min(i, size - 1);
    sampled[i] = CoordinateAt(shape, data, keys, range.begin + place, axis);
  }
  real low = sampled[0];
  real high = low;
#pragma unroll
  for (uint i = 1; i < SAMPLE_SIZE; ++i) {
    low = min(low, sampled[i]);
    high = max(high, sampled[i]);
  }
  return high - low;
}

// Scores the axes that fall to one of several `workers`, and returns the highest score, from which
// SplitOfScore recovers the axis. The longest side scores highest or, if `cyclic`, the next in turn
// that has any length.
INLINE ulong ScoreAxes(TreeShape shape, global const real* data, global const ulong* keys,
                       uint node, uint cyclic, uint worker, uint workers) {
  const Range range = PositionsOf(shape, node);
  if (range.begin == range.end) return 0;
  ulong best = 0;
  for (uint turn = worker; turn < shape.d; turn += workers) {
    const uint axis = (LevelOf(node) + turn) % shape.d;
    const real side = MeasureSide(shape, data, keys, range, axis);
    best = max(best, upsample(cyclic ? side > 0 : LeadingBits(fabs(side)), ~turn));
  }
  return best;
}

// Until the boxes are fitted, a split's value is that of a typical point.
INLINE Split SplitOfScore(TreeShape shape, global const real* data, global const ulong* keys,
                          uint node, ulong score) {
  Split split = {0, (LevelOf(node) + ~(uint)score) % shape.d};
  const Range range = PositionsOf(shape, node);
  if (range.begin == range.end) return split;
  const uint quarter = (range.end - range.begin) / 4;
  const real a = CoordinateAt(shape, data, keys, range.begin + quarter, split.axis);
  const real b = CoordinateAt(shape, data, keys, range.begin + 2 * quarter, split.axis);
  const real c = CoordinateAt(shape, data, keys, range.begin + 3 * quarter, split.axis);
  split.value = clamp(c, min(a, b), max(a, b));
  return split;
}

// Measuring from a typical point lets 32 bits tell float64 points apart, however far from the
// origin they lie.
INLINE ulong KeyOf(TreeShape shape, global const real* data, uint row, Split split) {
  const uint bits = LeadingBits(data[(size_t)row * shape.d + split.axis] - split.value);
  return upsample(bits >> 31 ? ~bits : bits | 0x80000000u, row);
}

kernel void NumberRows(TreeShape shape, global ulong* keys) {
  FOR_EACH_ELEMENT(position, shape.n) keys[position] = position;
}
