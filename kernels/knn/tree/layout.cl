// The k-d tree in memory.
//
// The root is node 1, node v has the children 2v and 2v + 1, and all leaves are at one depth. The
// points are reordered so that leaf i holds `leaf_size` positions from i * leaf_size. Nodes that
// start past the last point are empty.
//
// Points and boxes lie in blocks of LANES, so that a warp or a vector reads one coordinate of a
// whole block at once. The nodes of block v are the descendants of node v, log2(LANES) levels down.
//
//   points      [position / LANES][axis][position % LANES]
//   rows        [position], the point's row before reordering
//   boxes       [node / LANES][axis][node % LANES] of (low, high), tight around the node's points
//   first_rows  [node], the least of its rows, or NO_ROW
//   splits      [node], for those that are not leaves
//
// Searches rely on boxes and first rows alone, so they are exact however the points were divided.

#include "kernels/knn/tree/shape.h"
#include "knn/distance.cl"
#include "primitives/elements.cl"

#if GPU_SHAPE
#define LANES 32
#else
#define LANES 16
#endif

// Points up to `value` along `axis` are in the left child.
typedef struct {
  real value;
  uint axis;
} Split;

typedef struct {
  uint begin;
  uint end;
} Range;

INLINE uint LevelOf(uint node) { return 31 - clz(node); }

INLINE Range PositionsOf(TreeShape shape, uint node) {
  const uint level = LevelOf(node);
  const uint capacity = CapacityAt(shape, level);
  const uint begin = (node - (1u << level)) * capacity;
  return (Range){min(begin, shape.n), min(begin + capacity, shape.n)};
}

// Where `points` has a coordinate of position `item`, or `boxes` a side of node `item`.
INLINE size_t SlotOf(uint item, uint axis, uint d) {
  return ((size_t)(item / LANES) * d + axis) * LANES + item % LANES;
}

// The sign, the exponent and as much of the fraction as fits.
INLINE uint LeadingBits(real x) {
#if REAL_BYTES == 4
  return as_uint(x);
#else
  return as_ulong(x) >> 32;
#endif
}
