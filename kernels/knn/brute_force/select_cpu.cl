// The selection on a CPU. A work-item measures the candidates of one part in turn, and offers the
// near ones to its shortlist.

#include "knn/brute_force/selection.cl"
#include "knn/exact_sum.cl"
#include "knn/shortlist.cl"
#include "primitives/wide_loops.cl"

// Listed rows are scattered over memory, so each is prefetched this many candidates ahead.
#define LOOKAHEAD 2
#define PREFETCHED_BYTES 1024U

INLINE void Offer(Shortlist* best, Neighbour candidate) {
  if (Precedes(candidate, best->worst)) Consider(best, candidate);
}

kernel GROUP_OF(1) void Select(ROUND_PARAMETERS, global const Coordinate* queries,
                               global const Point* points, global const uint* lists,
                               global Neighbour* runs, uint room, local Neighbour* list) {
  const Results results = RESULTS;
  const Part part = PartOf(round, results, lists, runs, get_group_id(0));
  global const Coordinate* query = queries + (ulong)(round.first_query + part.query) * round.d;
  Shortlist best = StartShortlist(list, room, part.kept, part.bound);
  for (uint i = 0; round.resumes && part.is_final && i < part.kept; ++i) {
    Offer(&best, GetResult(round, results, part.query, i));
  }

  for (uint i = part.begin; i < part.end; ++i) {
    if (round.combines) {
      Offer(&best, EntryOfRuns(round, part, i));
      continue;
    }
    if (round.capacity != 0 && !round.fetched && i + LOOKAHEAD < part.end) {
      const uint later = CandidateRow(round, part.positions, i + LOOKAHEAD);
      PrefetchBytes((size_t)(points + (ulong)later * round.d),
                    min(round.d * POINT_BYTES, PREFETCHED_BYTES));
    }
    const uint row = CandidateRow(round, part.positions, i);
    if (!IsEligible(eligible, row)) continue;
    const ulong place = PlaceOfCandidate(round, part.first_fetched, i, row);
    Offer(&best, MakeNeighbour(ExactSum(query, points + place * round.d, round.d), row));
  }

  FinishShortlist(&best);
  for (uint i = 0; i < part.kept; ++i) {
    PutKept(round, results, part, i, RowOf(list[i]) == NO_ROW ? NoNeighbour() : list[i]);
  }
}
