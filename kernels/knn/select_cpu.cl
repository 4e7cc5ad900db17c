// The selection on a CPU. A work-item measures the candidates of one
// part in turn, and inserts the near ones into its run.

#include "knn/selection.cl"

kernel GROUP_OF(1) void Select(Round round, global const real* queries, global const real* points,
                               global const real* limits, global Progress* progress,
                               global const uint* lists, global real* run_sums,
                               global uint* run_rows, global uint* unfinished,
                               global Tally* tally) {
  const Part part = PartOfGroup(round, limits, progress);
  const uint query = part.query;
  global const real* coordinates = queries + (ulong)(round.first_query + query) * round.d;
  const ulong run = part.run;
  global real* sums = run_sums + run;
  global uint* rows = run_rows + run;

  uint held = 0;
  while (round.resumes && held < round.kept && rows[held] != NO_ROW) ++held;
  for (uint i = held; i < round.kept; ++i) {
    sums[i] = INFINITY;
    rows[i] = NO_ROW;
  }

  const uint last = round.kept - 1;
  for (uint candidate = part.begin; candidate < part.end; ++candidate) {
    const uint row = CandidateRow(round, lists, query, candidate);
    const real sum = ExactSum(coordinates, points + (ulong)row * round.d, round.d);
    if (sum > part.bound || !IsNearer(sum, row, sums[last], rows[last])) continue;
    uint place = min(held++, last);
    for (; place > 0 && IsNearer(sum, row, sums[place - 1], rows[place - 1]); --place) {
      sums[place] = sums[place - 1];
      rows[place] = rows[place - 1];
    }
    sums[place] = sum;
    rows[place] = row;
  }

  if (round.rank != 0 && round.parts == 1) {
    EndRound(round, query, sums[round.rank - 1], limits, progress, unfinished, tally);
  }
}
