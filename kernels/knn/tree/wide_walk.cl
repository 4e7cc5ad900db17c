// A walk that compares one query with LANES boxes or points at a time, for any d and k.
//
// It goes down log2(LANES) levels in a step, and enters the nodes of a block nearest first. A bound
// of NaN marks a lane that is done with. Each shape has its own Lanes and Shortlist, and these:
//
//   LoadLanes       one coordinate of a block of points
//   LoadSides       the ends of a block of boxes along one axis
//   KeepLanes       the bounds of the lanes in `bits`, and NaN for the rest
//   NearestLane     the nearest node that MayImprove, or NO_LANE. It goes by the leading bits of
//                   the bounds, which leave room for the lane
//   Offer           keeps whichever eligible points in the lanes of `bits` may be among the best
//
// The points reach the Shortlist through a Sieve. That has work to do only if the tree is
// SHORTENED, and so holds short rows. Each kind of Sieve has these:
//
//   StartSieve      for the query of this `number`
//   QueryInTree     one coordinate of the query, among the DIMS of the tree
//   ReachOf         only the boxes and points that precede this in the tree can matter
//   TakeBlock       takes the lanes in `bits` of the block at position `start`, and returns the
//                   further visits that it counts
//   FlushSieve      passes on the points that it still has, and likewise returns visits

#include "knn/tree/block_sums.cl"

// A query and a full row have `d` coordinates. The rest is only for a tree of short rows:
// `axes_error` is Axes::error, and measuring a full row counts as `visits_per_row`.
#define SIEVE_PARAMETERS                                                                    \
  uint d, global const real *restrict short_queries, global const void *restrict full_rows, \
      float axes_error, uint visits_per_row

#if SHORTENED
#include "knn/tree/sieve.cl"
#else
#include "knn/tree/no_sieve.cl"
#endif

// Returns the number of points visited, which is above `budget` if it gave up.
INLINE uint Walk(TreeShape shape, global const real* points, global const uint* rows,
                 global const real2* boxes, global const uint* first_rows,
                 global const uint* eligible, Sieve* sieve, Shortlist* best, local uint* exchange,
                 uint budget) {
#if DIMS
  const uint d = DIMS;
  Coordinate query[DIMS];
#pragma unroll
  for (uint axis = 0; axis < DIMS; ++axis) query[axis] = QueryInTree(sieve, axis);
#else
  const uint d = shape.d;
  global const Coordinate* query = sieve->query;
#endif
  // Sibling leaves that fit in the lanes together are read as one.
  uint depth = shape.depth;
  while (depth > 0 && CapacityAt(shape, depth - 1) <= LANES) --depth;
  // Block 0 has several levels. The walk starts at the one whose steps end on the leaves.
  const uint top = 1u << depth % HighestBit(LANES);
  Lanes bounds =
      KeepLanes(BoxBounds(query, boxes, 0, d), BitsWithin((Range){top, 2 * top}, 0, LANES));
  Lanes stack[MAX_TIERS];
  uint tier = 0;
  uint block = 0;
  uint visits = 2 * LANES;
  while (visits <= budget) {
    const uint lane =
        NearestLane(bounds, first_rows, block * LANES, ReachOf(sieve, best), exchange);
    if (lane == NO_LANE) {
      if (tier == 0) break;
      bounds = stack[--tier];
      block /= LANES;
      continue;
    }
    bounds = KeepLanes(bounds, ~(1u << lane));
    const uint node = block * LANES + lane;
    if (node >> depth == 0) {
      stack[tier++] = bounds;
      block = node;
      bounds = BoxBounds(query, boxes, block, d);
      visits += 2 * LANES;
      continue;
    }
    const Range leaf = PositionsOf(shape, node);
    for (uint start = leaf.begin / LANES * LANES; start < leaf.end && visits <= budget;
         start += LANES) {
      const Lanes sums =
          PointSums(query, points + (size_t)start * d, d, SumOf(ReachOf(sieve, best)), exchange);
      visits += LANES +
                TakeBlock(sieve, best, sums, rows, eligible, start, BitsWithin(leaf, start, LANES));
    }
  }
  return visits + FlushSieve(sieve, best, rows);
}

// A work-group takes one query on a GPU, and a run of them on a CPU. `lists` has `room` entries,
// for each work-group if it is global. `visit_counts`, unless null, gets each query's visits.
kernel GROUP_OF(TEAM) void WalkTree(WALK_PARAMETERS, global VisitCount* visit_counts, uint room,
                                    LIST_SPACE Neighbour* lists, SIEVE_PARAMETERS) {
  LIST_SPACE Neighbour* list = lists + (GLOBAL_LIST ? get_group_id(0) * room : 0);
  SIEVE_SPACE SieveMemory sieve_memory;
#if GPU_SHAPE
  local uint exchange[LANES];
  const uint i = get_group_id(0);
#else
  local uint* exchange = 0;
  FOR_EACH_ELEMENT(i, count)
#endif
  {
    const size_t number = order ? order[first + i] : first + i;
    Shortlist best = StartShortlist(list, room, k, Vacancy(limit, limits, number));
#if GPU_SHAPE
    best.exchange = exchange;
#endif
    Sieve sieve = StartSieve(d, short_queries, full_rows, axes_error, visits_per_row, queries,
                             number, &sieve_memory, &best);
    const uint visits =
        Walk(shape, points, rows, boxes, first_rows, eligible, &sieve, &best, exchange, budget);
    FinishShortlist(&best);
    for (size_t j = get_local_id(0); j < k; j += TEAM) {
      sums[number * k + j] = ReportedSum(list[j]);
      found[number * k + j] = RowOf(list[j]);
    }
    if (get_local_id(0) == 0) {
      if (visits > budget) unfinished[atomic_inc(unfinished_count)] = number;
      if (visit_counts) visit_counts[number] = (VisitCount){visits, sieve.visits};
    }
  }
}
