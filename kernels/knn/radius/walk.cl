// Finds the points of a k-d tree that are within each query's limit. It goes through the blocks of
// the tree as wide_walk.cl does, but in any order, since the limit never changes.

#define SHORT_LIST 0

#include "knn/radius/sink.cl"
#include "knn/tree/block_sums.cl"

// With more bins than this, finding each pair's bin is faster than comparing a block with them all.
#define MAX_COMPARED_BINS 32
// A Minkowski sum may fall a little where a difference grows, so that of a far corner is no bound.
#define HAS_FAR_BOUNDS (TERM != P_NORM)

// Whether pairs can be counted without knowing which they are.
INLINE bool OnlyCounts(const Sink* sink) {
  return sink->numbers.entry_capacity == 0 && !sink->weights &&
         sink->numbers.bins <= MAX_COMPARED_BINS;
}

// No point with a larger sum is the query itself.
INLINE real OwnSum(const Sink* sink) { return sink->own ? 0 : -1; }

// Clears the `bits` of the lanes whose `rows` are not eligible.
INLINE uint EligibleLanes(const Sink* sink, global const uint* rows, uint bits,
                          local uint* exchange) {
#if GPU_SHAPE
  return TeamBallot((bits >> MyLane() & 1) && IsEligible(sink->eligible, rows[MyLane()]), exchange);
#else
  if (!sink->eligible || bits == 0) return bits;
  const uint16 wanted = (LANE_BITS & bits) != 0 ? *(global const uint16*)rows : 0;
  uint16 words;
#pragma unroll
  for (uint lane = 0; lane < LANES; ++lane) words[lane] = sink->eligible[wanted[lane] / 32];
  return bits & UnionOf((words >> wanted % 32 & 1) << LANE_NUMBERS);
#endif
}

// Returns a sink in which the query pairs with itself, if it can take that pair off the tallies in
// advance. Equal points, however many, can then be counted together.
INLINE Sink CountingOwnPair(Sink sink, uint query, uint point_count) {
  if (!sink.own || !OnlyCounts(&sink) || sink.origins || sink.ids) return sink;
  const uint row = sink.own[query] - sink.numbers.first_position;
  if (get_local_id(0) == 0 && row < point_count && IsEligible(sink.eligible, row) &&
      OuterLimit(&sink, query) >= 0) {
    AddToTally(TallyOf(&sink, query, BinOf(&sink, 0)), (ulong)-1, CPU_SHAPE);
  }
  sink.own = 0;
  return sink;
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
  // If only the number of pairs matters, the lanes are counted all at once. Those that may be the
  // query itself are still taken singly.
  const uint own = LanesAtMost(sums, OwnSum(sink), exchange);
  const uint singly = OnlyCounts(sink) ? bits & own : bits;
  TakeEach(sink, query, rows, sums, singly);
  bits = EligibleLanes(sink, rows, bits & ~singly, exchange);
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

// Counts the points of those `open` nodes of a block that lie wholly in one bin, and returns the
// other open ones. `bounds` are the nodes' own.
INLINE uint CountWholeNodes(Sink* sink, uint query, global const Coordinate* coordinates,
                            TreeShape shape, global const real2* boxes, uint block, Lanes bounds,
                            uint open, local uint* exchange) {
  const uint capacity = CapacityAt(shape, LevelOf(block * LANES));
  const bool are_full = PositionsOf(shape, block * LANES + LANES - 1).end < shape.n;
  // A ball that misses many of the nodes seldom holds all of one.
  if (!HAS_FAR_BOUNDS || !OnlyCounts(sink) || sink->eligible || !are_full ||
      popcount(open) < LANES / 2)
    return open;
  global const real* sides = (global const real*)(boxes + (size_t)block * shape.d * LANES);
  const Lanes far = BlockSums(coordinates, sides, kFarSides, shape.d);
  uint rest = open & LanesAtMost(far, OuterLimit(sink, query), exchange);
  rest &= ~LanesAtMost(bounds, OwnSum(sink), exchange);
  for (uint bin = sink->numbers.bins - 1; rest != 0; --bin) {
    const real inner = bin > 0 ? sink->bin_limits[bin - 1] : -1;
    const uint whole = rest & ~LanesAtMost(bounds, inner, exchange);
    if (get_local_id(0) == 0 && whole != 0) {
      AddToTally(TallyOf(sink, query, bin), (ulong)popcount(whole) * capacity, CPU_SHAPE);
    }
    open ^= whole;
    rest &= LanesAtMost(far, inner, exchange);
  }
  return open;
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
  uint open = LanesAtMost(BoxBounds(coordinates, boxes, 0, d), limit, exchange) &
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
      const Lanes bounds = BoxBounds(coordinates, boxes, block, d);
      open = CountWholeNodes(sink, query, coordinates, shape, boxes, block, bounds,
                             LanesAtMost(bounds, limit, exchange), exchange);
      continue;
    }
    const Range leaf = PositionsOf(shape, node);
    for (uint start = leaf.begin / LANES * LANES; start < leaf.end; start += LANES) {
      const Lanes sums = PointSums(coordinates, points + (size_t)start * d, d, limit, exchange);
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
  const Sink given = SINK;
#if GPU_SHAPE
  const uint i = get_group_id(0);
#else
  FOR_EACH_ELEMENT(i, count)
#endif
  {
    const uint query = order ? order[first + i] : first + i;
    Sink sink = CountingOwnPair(given, query, shape.n);
    Walk(shape, points, rows, boxes, queries + (size_t)query * shape.d, &sink, query, exchange);
  }
}
