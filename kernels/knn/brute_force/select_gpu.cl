// The selection on a GPU. A work-group takes one part, a batch of one candidate for each work-item
// at a time. It gathers the near ones in local memory, and sorts and trims them when that is nearly
// full and at the end.

#include "knn/brute_force/selection.cl"
#include "knn/exact_sum.cl"
#include "knn/group_sort.cl"

// Loads that a work-item has under way at once, from each row. Tuned on an H100.
#define DEPTH 4

// Adds DEPTH terms to each of the four chains that start at coordinate `j`.
INLINE real4 AddTerms(real4 chains, global const Coordinate* query, global const Point* point,
                      uint j, uint d, bool aligned, bool near_end) {
  FourCoordinates of_query[DEPTH];
  real4 of_point[DEPTH];
#pragma unroll
  for (uint i = 0; i < DEPTH; ++i, j += CHAINS) {
    of_point[i] =
        near_end ? LoadUpToFourPoints(point, j, d, aligned) : LoadFourPoints(point, j, aligned);
    of_query[i] = LoadFourCoordinates(query, j, d, aligned, near_end);
  }
#pragma unroll
  for (uint i = 0; i < DEPTH; ++i) chains = ADD_TERM(4, chains, of_query[i], of_point[i]);
  return chains;
}

// Four work-items share a candidate, so that together they read whole memory sectors. Each takes
// four of the CHAINS, and leaves their sum in `quarters`, a [batch, 4] array.
INLINE void SumQuarters(global const Coordinate* query, global const Point* points, uint d,
                        bool aligned, local const uint* batch, local real* quarters) {
  const uint size = get_local_size(0);
  const uint whole = d / (DEPTH * CHAINS) * (DEPTH * CHAINS);
  for (uint at = get_local_id(0); at < 4 * size && batch[at / 4] != NO_ROW; at += size) {
    global const Point* point = points + (ulong)batch[at / 4] * d;
    real4 chains = 0;
    uint j = at % 4 * 4;
#pragma unroll 1
    for (; j < whole; j += DEPTH * CHAINS) {
      chains = AddTerms(chains, query, point, j, d, aligned, false);
    }
    if (whole < d) chains = AddTerms(chains, query, point, j, d, aligned, true);
    quarters[at] = FoldFour(query, chains);
  }
}

// ExactSum of the point at each work-item's `place`. Those without one come last, and pass NO_ROW.
INLINE real SumOfBatch(global const Coordinate* query, global const Point* points, uint d,
                       uint place, local uint* batch, local real* quarters) {
  const uint me = get_local_id(0);
  batch[me] = place;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (d > MAX_ONE_CHAIN) {
    if (d % 4 == 0) {
      SumQuarters(query, points, d, true, batch, quarters);
    } else {
      SumQuarters(query, points, d, false, batch, quarters);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (place == NO_ROW) return INFINITY;
  if (d > MAX_ONE_CHAIN) return FoldFour(query, vload4(me, quarters));
  return SumOfOneChain(query, points + (ulong)place * d, d);
}

// `list` has `room` places, more than those kept and a batch.
kernel void Select(ROUND_PARAMETERS, global const Coordinate* queries, global const Point* points,
                   global const uint* lists, global Neighbour* runs, uint room,
                   local Neighbour* list, local uint* batch, local real* quarters) {
  local uint gathered;
  const uint me = get_local_id(0);
  const uint size = get_local_size(0);
  const Results results = RESULTS;
  const Part part = PartOfGroup(round, results, runs);
  global const Coordinate* query = queries + (ulong)(round.first_query + part.query) * round.d;

  // Only what precedes this is gathered.
  Neighbour worst = part.bound;
  if (me == 0) gathered = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint i = me; round.resumes && part.is_final && i < part.kept; i += size) {
    const Neighbour earlier = GetResult(round, results, part.query, i);
    if (Precedes(earlier, worst)) list[atomic_inc(&gathered)] = earlier;
  }

  uint held = 0;
  uint next = part.begin;
  uint end = round.combines ? round.parts : part.end;
  do {
    const bool exists = next + me < part.end;
    const bool measures = exists && !round.combines;
    const uint row = measures ? CandidateRow(round, lists, part.query, next + me) : NO_ROW;
    const uint place =
        measures ? PlaceOfCandidate(round, part.first_fetched, next + me, row) : NO_ROW;
    const real sum = SumOfBatch(query, points, round.d, place, batch, quarters);
    const Neighbour mine =
        exists && round.combines ? EntryOfRuns(round, part, next + me) : MakeNeighbour(sum, row);
    const bool counts = Precedes(mine, worst) && (!measures || IsEligible(eligible, row));
    if (counts) list[atomic_inc(&gathered)] = mine;
    next += size;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (round.combines && gathered > held) end = min(next + round.parts, part.end);
    held = gathered;
    const bool trims = next >= end || held + size >= room;
    SortNearestFirst(list, trims ? held : 0, me, size);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (trims && held >= part.kept) {
      held = part.kept;
      worst = list[held - 1];
      if (me == 0) gathered = held;
    }
  } while (next < end);

  for (uint i = me; i < part.kept; i += size) {
    PutKept(round, results, part, i, i < held ? list[i] : Nobody());
  }
}
