// The wide walk in the CPU shape. A work-item takes a run of queries, the lanes are a vector, and a
// query's best neighbours are a heap, with the worst on top, in the place of its results.

#include "knn/tree/walk.cl"

typedef real16 Lanes;

#define LANE_NUMBERS (uint16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#define LANE_BITS ((uint16)1 << LANE_NUMBERS)

typedef struct {
  global real* sums;
  global uint* rows;
  uint k;
} Best;

INLINE Lanes LoadLanes(global const real* values) { return *(global const Lanes*)values; }

INLINE Lanes NearestOnSides(real x, global const real* sides) {
  const Lanes a = LoadLanes(sides);
  const Lanes b = LoadLanes(sides + LANES);
  return NEAREST_ON_SIDE((Lanes)x, (Lanes)(a.even, b.even), (Lanes)(a.odd, b.odd));
}

INLINE Lanes KeepLanes(Lanes bounds, uint bits) {
#if REAL_BYTES == 4
  return (LANE_BITS & bits) != 0 ? bounds : (Lanes)NAN;
#else
  return convert_long16(LANE_BITS & bits) != 0 ? bounds : (Lanes)NAN;
#endif
}

// MayImprove for each lane, as all ones or zero.
INLINE uint16 LanesThatImprove(Lanes sums, global const uint* rows, const Best* best) {
  const int16 earlier = *(global const uint16*)rows < best->rows[0];
  return as_uint16(convert_int16(sums < best->sums[0]) |
                   (convert_int16(sums == best->sums[0]) & earlier));
}

// Nearest is judged by the leading bits of the bounds, which leave room for the lane.
INLINE uint NearestLane(Lanes bounds, global const uint* first_rows, uint first_node,
                        const Best* best) {
#if REAL_BYTES == 4
  const uint16 bits = as_uint16(bounds);
#else
  const uint16 bits = convert_uint16(as_ulong16(bounds) >> 32);
#endif
  const uint16 open = LanesThatImprove(bounds, first_rows + first_node, best);
  const uint least = LeastOf((bits & -LANES) | LANE_NUMBERS | ~open);
  return least == NO_LANE ? NO_LANE : least % LANES;
}

// Puts a neighbour in place of the top of the heap's first `size` entries.
INLINE void ReplaceWorst(Best* best, uint size, Neighbour neighbour) {
  uint hole = 0;
  for (uint child = 1; child < size; child = 2 * hole + 1) {
    const uint other = min(child + 1, size - 1);
    const Neighbour left = MakeNeighbour(best->sums[child], best->rows[child]);
    const Neighbour right = MakeNeighbour(best->sums[other], best->rows[other]);
    const bool right_is_worse = Precedes(left, right);
    const Neighbour worse = right_is_worse ? right : left;
    if (!Precedes(neighbour, worse)) break;
    best->sums[hole] = SumOf(worse);
    best->rows[hole] = RowOf(worse);
    hole = child + right_is_worse;
  }
  best->sums[hole] = SumOf(neighbour);
  best->rows[hole] = RowOf(neighbour);
}

// Keeps whichever of the points in the lanes of `bits` are among the best.
INLINE void Offer(Best* best, Lanes sums, global const uint* rows, uint bits) {
  bits &= UnionOf(as_uint16(convert_int16(sums <= best->sums[0])) & LANE_BITS);
  if (bits == 0) return;
  real each[LANES];
  vstore16(sums, 0, each);
  do {
    const uint lane = HighestBit(bits & -bits);
    bits &= bits - 1;
    if (IsNearer(each[lane], rows[lane], best->sums[0], best->rows[0])) {
      ReplaceWorst(best, best->k, MakeNeighbour(each[lane], rows[lane]));
    }
  } while (bits != 0);
}

INLINE void SortHeap(Best* best) {
  for (uint last = best->k; last-- > 0;) {
    const Neighbour worst = MakeNeighbour(best->sums[0], best->rows[0]);
    ReplaceWorst(best, last, MakeNeighbour(best->sums[last], best->rows[last]));
    best->sums[last] = ReportedSum(worst);
    best->rows[last] = RowOf(worst);
  }
}

#include "knn/tree/wide_walk.cl"

// `visit_counts`, unless null, gets the number of points that each query visited.
kernel void walk(WALK_PARAMETERS, global uint* visit_counts) {
  FOR_EACH_ELEMENT(i, count) {
    const size_t number = order ? order[first + i] : first + i;
    Best best = {sums + number * k, found + number * k, k};
    const Neighbour vacancy = Vacancy(limit, limits, number);
    for (uint j = 0; j < k; ++j) {
      best.sums[j] = SumOf(vacancy);
      best.rows[j] = RowOf(vacancy);
    }
    const uint visits =
        Walk(shape, points, rows, boxes, first_rows, queries + number * shape.d, &best, budget);
    SortHeap(&best);
    if (visits > budget) unfinished[atomic_inc(unfinished_count)] = number;
    if (visit_counts) visit_counts[number] = visits;
  }
}
