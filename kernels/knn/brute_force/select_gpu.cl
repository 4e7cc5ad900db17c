// The selection on a GPU. A work-group takes one part, a batch of one candidate for each work-item
// at a time. It gathers the near ones in local memory, and sorts and trims them when that is nearly
// full and at the end.

#include "knn/batch_sums.cl"
#include "knn/brute_force/selection.cl"
#include "knn/group_sort.cl"

// NVIDIA's driver allows a work-group more than 256 work-items only if the kernel names the size.
#ifdef LARGE_GROUP
#define SELECT_KERNEL kernel GROUP_OF(LARGE_GROUP)
#else
#define SELECT_KERNEL kernel
#endif

// `list` has `room` places, which is more than the neighbours that are kept plus one batch.
SELECT_KERNEL void Select(ROUND_PARAMETERS, global const Coordinate* queries,
                          global const Point* points, global const uint* lists,
                          global Neighbour* runs, uint room, local Neighbour* list,
                          local uint* batch, local real* quarters) {
  local uint gathered;
  const uint me = get_local_id(0);
  const uint size = get_local_size(0);
  const Results results = RESULTS;
  const Part part = PartOf(round, results, lists, runs, get_group_id(0));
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
    const uint row = measures ? CandidateRow(round, part.positions, next + me) : NO_ROW;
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
    PutKept(round, results, part, i, i < held ? list[i] : NoNeighbour());
  }
}
