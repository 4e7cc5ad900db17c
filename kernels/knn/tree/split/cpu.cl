// The splits of rule.cl in the CPU shape: a work-item takes a node and selects in place.

#include "knn/tree/layout.cl"

typedef struct {
  TreeShape shape;
  // The points as they came, [n, d].
  global const real* data;
  // The key of the point at each position.
  global ulong* keys;
} Arrangement;

INLINE real CoordinateAt(Arrangement points, uint position, uint axis) {
  return points.data[(size_t)(uint)points.keys[position] * points.shape.d + axis];
}

#include "knn/tree/split/rule.cl"

// Selection takes about three passes. Data made to defeat its pivots gets a worse tree instead of a
// quadratic build.
#define MAX_SELECTING_PASSES 24

// Reorders `range` so that its least keys come before position `middle`.
INLINE void SelectLeast(global ulong* keys, Range range, uint middle) {
  long allowance = (long)MAX_SELECTING_PASSES * (range.end - range.begin);
  while (range.begin < middle && middle < range.end && allowance > 0) {
    const uint size = range.end - range.begin;
    const ulong a = keys[range.begin + size / 2];
    const ulong b = keys[range.begin + size / 4];
    const ulong c = keys[range.begin + size * 3 / 4];
    // The pivot starts the upper part, so it must not be the least key.
    const ulong pivot = max(clamp(c, min(a, b), max(a, b)), min(min(a, b), c) + 1);
    size_t boundary = range.begin;
    for (size_t i = range.begin; i < range.end; ++i) {
      const ulong key = keys[i];
      keys[i] = keys[boundary];
      keys[boundary] = key;
      boundary += key < pivot;
    }
    if (boundary <= middle) {
      range.begin = boundary;
    } else {
      range.end = boundary;
    }
    allowance -= size;
  }
}

// It is not inlined, since PoCL compiles a kernel's body three times.
static __attribute__((noinline)) Split SplitNode(TreeShape shape, global const real* data,
                                                 global ulong* keys, uint node, uint cyclic) {
  const Arrangement points = {shape, data, keys};
  const Split split = SplitAlong(points, node, BestAxis(points, node, cyclic, 0, 1).axis);
  const Range range = PositionsOf(shape, node);
  for (uint i = range.begin; i < range.end; ++i) {
    keys[i] = KeyOf(CoordinateAt(points, i, split.axis), keys[i], split);
  }
  SelectLeast(keys, range, PositionsOf(shape, 2 * node).end);
  return split;
}

kernel void NumberRows(TreeShape shape, global ulong* keys) {
  FOR_EACH_ELEMENT(position, shape.n) keys[position] = position;
}

// Splits each node of `level` and its descendants, `levels` deep.
kernel void SplitSubtrees(TreeShape shape, global const real* data, global ulong* keys,
                          global Split* splits, uint level, uint levels, uint cyclic) {
  const uint root = (1u << level) + get_global_id(0);
  for (uint below = 0; below < levels; ++below) {
    for (uint node = root << below; node < (root + 1) << below; ++node) {
      splits[node] = SplitNode(shape, data, keys, node, cyclic);
    }
  }
}
