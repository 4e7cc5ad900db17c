// Finds the points of a k-d tree that are within each query's limit. It goes through the blocks of
// the tree as wide_walk.cl does, but in any order, since the limit never changes.

#define SHORT_LIST 0

#include "knn/radius/sink.cl"
#include "knn/tree/block_sums.cl"

// With more bins than this, finding each pair's bin is faster than comparing a block with them all.
#define MAX_COMPARED_BINS 32

// The lanes whose sum is at most `most`, as bits.
INLINE uint LanesAtMost(Lanes sums, real most, local uint* exchange) {
#if GPU_SHAPE
  return TeamBallot(sums <= most, exchange);
#else
  return UnionOf(as_uint16(convert_int16(sums <= most)) & LANE_BITS);
#endif
}

INLINE void TakeEach(Sink* sink, uint query, global const uint* rows, Lanes sums, uint bits) {
#if GPU_SHAPE
  if (bits >> MyLane() & 1) TakePair(sink, query, rows[MyLane()], sums, false);
#else
  real each[LANES];
  vstore16(sums, 0, each);
  for (; bits != 0; bits &= bits - 1) {
    const uint lane = HighestBit(bits & -bits);
    TakePair(sink, query, rows[lane], each[lane], true);
  }
#endif
}

// Takes the points of a block that are in the lanes of `bits`, which are within the outer limit.
INLINE void TakeBlock(Sink* sink, uint query, global const uint* rows, Lanes sums, uint bits,
                      local uint* exchange) {
  // If only the number of pairs matters, the lanes are counted all at once. Those at a sum of 0 are
  // still taken singly, since one of them may be the query itself.
  const bool only_counts = sink->numbers.entry_capacity == 0 && !sink->weights && !sink->eligible &&
                           sink->numbers.bins <= MAX_COMPARED_BINS;
  const uint at_zero = LanesAtMost(sums, 0, exchange);
  const uint singly = only_counts ? bits & at_zero : bits;
  TakeEach(sink, query, rows, sums, singly);
  bits &= ~singly;
  for (uint bin = sink->numbers.bins - 1; bits != 0; --bin) {
    const uint nearer =
        bits & LanesAtMost(sums, bin > 0 ? sink->bin_limits[bin - 1] : -1, exchange);
    // A CPU would rather add 0 than branch.
    if (CPU_SHAPE || (get_local_id(0) == 0 && nearer != bits)) {
      AddToTally(TallyOf(sink, query, bin), popcount(bits ^ nearer), CPU_SHAPE);
    }
    bits = nearer;
  }
}

INLINE void Walk(TreeShape shape, global const real* points, global const uint* rows,
                 global const real2* boxes, global const Coordinate* coordinates, Sink* sink,
                 uint query, local uint* exchange) {
  const uint d = shape.d;
  const real limit = OuterLimit(sink, query);
  // Sibling leaves that fit in the lanes together are read as one.
  uint depth = shape.depth;
  while (depth > 0 && CapacityAt(shape, depth - 1) <= LANES) --depth;
  const uint top = 1u << depth % HighestBit(LANES);
  // The nodes of the present block that are yet to be visited, and those of the blocks above it.
  uint open =
      LanesAtMost(BlockSums(coordinates, (global const real*)boxes, true, d), limit, exchange) &
      BitsWithin((Range){top, 2 * top}, 0, LANES);
  uint stack[MAX_TIERS];
  uint tier = 0;
  uint block = 0;
  while (open != 0 || tier != 0) {
    if (open == 0) {
      open = stack[--tier];
      block /= LANES;
      continue;
    }
    const uint node = block * LANES + HighestBit(open & -open);
    open &= open - 1;
    if (node >> depth == 0) {
      stack[tier++] = open;
      block = node;
      global const real* sides = (global const real*)(boxes + (size_t)block * d * LANES);
      open = LanesAtMost(BlockSums(coordinates, sides, true, d), limit, exchange);
      continue;
    }
    const Range leaf = PositionsOf(shape, node);
    for (uint start = leaf.begin / LANES * LANES; start < leaf.end; start += LANES) {
      const Lanes sums = BlockSums(coordinates, points + (size_t)start * d, false, d);
      const uint bits = LanesAtMost(sums, limit, exchange) & BitsWithin(leaf, start, LANES);
      TakeBlock(sink, query, rows + start, sums, bits, exchange);
    }
  }
}

// Takes the queries at places [first, first + count) of `order`, or with those numbers if it is
// null. A work-group has one query on a GPU, and a run of them on a CPU.
kernel GROUP_OF(TEAM) void WalkWithin(SINK_PARAMETERS, TreeShape shape, global const real* points,
                                      global const uint* rows, global const real2* boxes,
                                      global const Coordinate* queries, global const uint* order,
                                      uint first, uint count) {
  local uint exchange[LANES];
  Sink sink = SINK;
#if GPU_SHAPE
  const uint i = get_group_id(0);
#else
  FOR_EACH_ELEMENT(i, count)
#endif
  {
    const uint query = order ? order[first + i] : first + i;
    Walk(shape, points, rows, boxes, queries + (size_t)query * shape.d, &sink, query, exchange);
  }
}
