// Takes the place of a screen for the metrics that have none. It works out a rough sum for every
// pair from the rows themselves, and lists the positions that may be within each query's bound.
//
// A rough sum takes its terms in any order, so a work-group can treat its queries and points as a
// matrix product would, and load each row once. For the Minkowski metric it is a sum of rough
// powers of the differences over the bound.

#include "kernels/knn/brute_force/screen/progress.h"
#include "kernels/knn/brute_force/sift.h"
#include "kernels/knn/shuffle.h"
#include "knn/eligible.cl"
#include "knn/load.cl"
#include "knn/metrics/rough_power.cl"

// The host defines WIDTH, the number of points that a work-item takes: 4 or 16.
typedef CONCAT(REAL, WIDTH) Reals;
#define COLUMNS (kSiftedPoints / WIDTH)
#define GROUP (COLUMNS * kSiftedQueries / kQueriesOfSiftingItem)
// The coordinates that are in local memory at once.
#if HAS_PARAMETERS || RESIDUALS
#define DEPTH 8
#else
#define DEPTH 16
#endif
#define FOR_EACH_QUERY(q) _Pragma("unroll") for (uint q = 0; q < kQueriesOfSiftingItem; ++q)

// A query's "reach" is its bound, widened for rounding. A pair passes if its rough sum is at most
// MOST.
#if TERM == P_NORM
typedef CONCAT(float, WIDTH) RoughSums;
#define ADD_ROUGH_TERM(sums, query, points, inverse_reach, power) \
  ((sums) + ROUGH_TERM(WIDTH, DIFFERENCE(WIDTH, query, points), inverse_reach, power))
#define POWER_OF(query) (float)(query).p
#define MOST(reach, d) (reach < 0 ? -1 : ROUGH_SUM_EXCESS(d))
#else
typedef Reals RoughSums;
// Only a term of differences takes one Coordinate for several points.
#ifdef ADD_DIFFERENCE
#define FOR_EACH_POINT(query) (query)
#else
#define FOR_EACH_POINT(query) (Reals)(query)
#endif
#define ADD_ROUGH_TERM(sums, query, points, inverse_reach, power) \
  ADD_TERM(WIDTH, sums, FOR_EACH_POINT(query), points)
#define POWER_OF(query) 0
#define MOST(reach, d) (reach)
#endif

INLINE real LeastOf(RoughSums sums) {
#define LESSER_HALVES(vector) min((vector).lo, (vector).hi)
#if WIDTH == 16
  return LESSER_HALVES(LESSER_HALVES(LESSER_HALVES(LESSER_HALVES(sums))));
#else
  return LESSER_HALVES(LESSER_HALVES(sums));
#endif
}

// Neighbouring work-groups take the same points, which a cache then serves.
kernel GROUP_OF(GROUP) void Sift(SiftArguments sift, global const Coordinate* restrict queries,
                                 global const Point* restrict points, global const uint* eligible,
                                 global Progress* progress, global uint* lists) {
  // The padding spreads the stores of a warp over the banks.
  local Reals of_points[DEPTH][COLUMNS + 1];
  local Coordinate of_queries[DEPTH][kSiftedQueries + 4] __attribute__((aligned(16)));
  local uint rows[kSiftedPoints];
  local real reaches[kSiftedQueries];
  const uint me = get_local_id(0);
  const uint query_groups = (sift.queries + kSiftedQueries - 1) / kSiftedQueries;
  const uint first_query = (uint)get_group_id(0) % query_groups * kSiftedQueries;
  const uint first_position = sift.begin + (uint)get_group_id(0) / query_groups * kSiftedPoints;
  const uint query_count = min(sift.queries - first_query, (uint)kSiftedQueries);
  queries += (ulong)(sift.first_query + first_query) * sift.d;
  progress += first_query;

  // Spare places repeat the last point or query.
  for (uint i = me; i < kSiftedPoints; i += GROUP) {
    rows[i] = ShuffledRow(min(first_position + i, sift.end - 1), sift.point_count);
  }
  if (me < kSiftedQueries) {
    reaches[me] = (progress[min(me, query_count - 1)].bound + sift.underflow) * sift.widening;
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  const uint column = me % COLUMNS;
  // The first of this work-item's queries.
  const uint mine = me / COLUMNS * kQueriesOfSiftingItem;
  const float power = POWER_OF(*queries);
  real inverse_reaches[kQueriesOfSiftingItem];
  RoughSums sums[kQueriesOfSiftingItem];
  FOR_EACH_QUERY(q) {
    inverse_reaches[q] = 1 / reaches[mine + q];
    sums[q] = 0;
  }
  for (uint first_axis = 0; first_axis < sift.d; first_axis += DEPTH) {
    const uint axis = first_axis + me % DEPTH;
    if (axis < sift.d) {
#pragma unroll
      for (uint i = 0; i < kSiftedPoints; i += GROUP / DEPTH) {
        const uint at = i + me / DEPTH;
        ((local real*)of_points[me % DEPTH])[at] =
            LoadPoint(points + (ulong)rows[at] * sift.d, axis);
      }
#pragma unroll
      for (uint i = 0; i < kSiftedQueries; i += GROUP / DEPTH) {
        const uint at = i + me / DEPTH;
        of_queries[me % DEPTH][at] = queries[(ulong)min(at, query_count - 1) * sift.d + axis];
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint depth = mine < query_count ? min(sift.d - first_axis, (uint)DEPTH) : 0;
#if GPU_SHAPE
#pragma unroll 4
#endif
    for (uint j = 0; j < depth; ++j) {
      const Reals values = of_points[j][column];
      FOR_EACH_QUERY(q) {
        const Coordinate query = of_queries[j][mine + q];
        sums[q] = ADD_ROUGH_TERM(sums[q], query, values, inverse_reaches[q], power);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  FOR_EACH_QUERY(q) {
    const uint query = mine + q;
    if (LeastOf(sums[q]) > MOST(reaches[query], sift.d)) continue;
    uint passing = 0;
#pragma unroll
    for (uint i = 0; i < WIDTH; ++i) {
      passing |= (uint)(sums[q][i] <= MOST(reaches[query], sift.d)) << i;
    }
    for (; passing != 0 && query < query_count; passing &= passing - 1) {
      const uint at = column * WIDTH + 31 - clz(passing & -passing);
      if (first_position + at >= sift.end || !IsEligible(eligible, rows[at])) continue;
      const uint place = atomic_inc(&progress[query].listed);
      if (place < sift.capacity) {
        lists[(ulong)(first_query + query) * sift.capacity + place] = first_position + at;
      }
    }
  }
}
