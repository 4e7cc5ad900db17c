// The selection on a GPU, for very many queries with short lists and few neighbours. A work-group
// takes several queries, so that more of them wait for memory at once. A team of its work-items
// measures one query's candidates, and the team's first member keeps the best in order.
// TEAM_SIZE is 4, or 1 for rows that are a single chain.

#include "knn/batch_sums.cl"
#include "knn/brute_force/selection.cl"
#include "knn/shortlist.cl"

#define GROUP_SIZE 64

// `lists_of_teams` has `round.keep` places for each team. The candidates must be in one part.
kernel GROUP_OF(GROUP_SIZE) void SelectInTeams(ROUND_PARAMETERS, global const Coordinate* queries,
                                               global const Point* points, global const uint* lists,
                                               local Neighbour* lists_of_teams) {
  local uint longest;
  local uint batch[GROUP_SIZE];
  local real shares[GROUP_SIZE];
  const uint me = get_local_id(0);
  const uint member = me % TEAM_SIZE;
  const uint number = get_global_id(0) / TEAM_SIZE;
  const bool leads = member == 0 && number < round.queries;
  const Results results = RESULTS;
  // Teams past the last query repeat it, and keep nothing.
  const Part part = PartOf(round, results, lists, 0, min(number, round.queries - 1));
  global const Coordinate* query = queries + (ulong)(round.first_query + part.query) * round.d;

  local Neighbour* list = lists_of_teams + me / TEAM_SIZE * round.keep;
  for (uint i = member; i < round.keep; i += TEAM_SIZE) {
    const Neighbour earlier = round.resumes ? GetResult(round, results, part.query, i) : part.bound;
    list[i] = Earlier(earlier, part.bound);
  }
  if (me == 0) longest = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (leads) atomic_max(&longest, part.end);
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  Neighbour worst = list[round.keep - 1];

  // A team shares a long row, and each member takes a quarter of its chains.
  const uint sharing = round.d > MAX_ONE_CHAIN ? TEAM_SIZE : 1;
  for (uint first = 0; first < longest; first += TEAM_SIZE / sharing) {
    const uint candidate = first + member / sharing;
    batch[me] = NO_ROW;
    if (candidate < part.end) {
      const uint row = CandidateRow(round, part.positions, candidate);
      global const Point* point =
          points + (ulong)PlaceOfCandidate(round, part.first_fetched, candidate, row) * round.d;
      shares[me] = sharing == 1 ? SumOfOneChain(query, point, round.d)
                                : SumOfQuarter(query, point, round.d, member);
      if (IsEligible(eligible, row)) batch[me] = row;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = me; leads && i < me + TEAM_SIZE; i += sharing) {
      if (batch[i] == NO_ROW) continue;
      const real sum = sharing == 1 ? shares[i] : FoldFour(query, vload4(i / 4, shares));
      const Neighbour measured = MakeNeighbour(sum, batch[i]);
      if (Precedes(measured, worst)) worst = InsertInOrder(list, round.keep, measured);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  for (uint i = member; number < round.queries && i < round.keep; i += TEAM_SIZE) {
    PutResult(round, results, part.query, i, RowOf(list[i]) == NO_ROW ? NoNeighbour() : list[i]);
  }
}
