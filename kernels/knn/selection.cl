// What both shapes of the selection share. A round measures each query's candidates by the exact
// rule and keeps the best. The candidates are cut into parts, each of which gives a sorted run of
// `kept` (sum, row); the runs form a [queries, parts, kept] array.

#include "knn/candidates.cl"
#include "knn/distance.cl"
#include "knn/error_bound.cl"
#include "knn/shuffle.cl"

typedef struct {
  Tolerance tolerance;
  double limit;
  // Where the runs start in their buffers.
  ulong offset;
  uint first_query;
  uint point_count;
  uint d;
  // With a capacity, the candidates are in the lists. Otherwise they are all positions below `end`.
  uint capacity;
  uint end;
  uint parts;
  uint part_length;
  uint kept;
  // Whether the runs already hold the best of earlier rounds.
  uint resumes;
  // The sum at this rank, from 1, bounds the next round. 0 in a scan, which has only one.
  uint rank;
  uint is_last;
  uint queries;
} Round;

typedef struct {
  uint query;
  // Where its run starts.
  ulong run;
  uint begin;
  uint end;
  real bound;
} Part;

// Neighbouring work-groups take the same part of different queries, so a scan reads it from a
// cache.
INLINE Part PartOfGroup(Round round, global const real* limits, global const Progress* progress) {
  const uint query = (uint)get_group_id(0) % round.queries;
  const uint part = (uint)get_group_id(0) / round.queries;
  const bool listed = round.capacity != 0;
  const uint listed_count = listed ? progress[query].listed : 0;
  const uint count = !listed ? round.end : listed_count <= round.capacity ? listed_count : 0;
  Part result;
  result.query = query;
  result.run = round.offset + ((ulong)query * round.parts + part) * round.kept;
  result.begin = part * round.part_length;
  result.end = min(result.begin + round.part_length, count);
  result.bound =
      listed ? progress[query].bound : LimitOf(round.limit, limits, round.first_query + query);
  return result;
}

INLINE uint CandidateRow(Round round, global const uint* lists, uint query, uint candidate) {
  if (round.rank == 0) return candidate;
  const uint position =
      round.capacity ? lists[(ulong)query * round.capacity + candidate] : candidate;
  return ShuffledRow(position, round.point_count);
}

// What the last round leaves for the host.
typedef struct {
  ulong candidates;
  uint unfinished;
} Tally;

// Ends a query's round, given the sum at its rank. A bound from a rank below k is only a guess, so
// after the last round a query is done only if k points are within its bound. Those that are not
// done are added to `unfinished`, and counted in `tally`, which the first round clears.
INLINE void EndRound(Round round, uint query, real ranked_sum, global const real* limits,
                     global Progress* progress, global uint* unfinished, global Tally* tally) {
  const real limit = LimitOf(round.limit, limits, round.first_query + query);
  Progress mine = progress[query];
  if (round.capacity == 0) {
    mine.bound = limit;
    if (round.first_query + query == 0) tally->candidates = tally->unfinished = 0;
  } else if (mine.listed > round.capacity) {
    mine.bound = -INFINITY;
  }

  if (!round.is_last) {
    mine.bound = fmin(mine.bound, (double)ranked_sum);
    mine.threshold = ThresholdFor(round.tolerance, mine, INNER_PRODUCT);
    mine.listed = 0;
    progress[query] = mine;
  } else if (ranked_sum > mine.bound && mine.bound != limit) {
    unfinished[atomic_inc(&tally->unfinished)] = round.first_query + query;
  } else {
    atom_add(&tally->candidates, (ulong)mine.listed);
  }
}

// For rounds of several parts, once their runs are merged into one of `kept`.
kernel void EndRounds(Round round, global const real* sums, global const real* limits,
                      global Progress* progress, global uint* unfinished, global Tally* tally) {
  const uint query = get_global_id(0);
  if (query >= round.queries) return;
  const real ranked_sum = sums[round.offset + (ulong)query * round.kept + round.rank - 1];
  EndRound(round, query, ranked_sum, limits, progress, unfinished, tally);
}
