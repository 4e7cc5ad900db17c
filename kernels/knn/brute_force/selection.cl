// What all shapes of the selection share. A round measures each query's candidates by the exact
// rule, and leaves the best `keep` in [queries, keep] arrays of sums and rows.
//
// One work-group does that for a query, unless the candidates are cut into parts. Each part then
// leaves a sorted run in a [queries, parts, run_length] array. A second launch of Select combines
// the runs, or MergeRuns does if `keep` is too many for a work-group.
//
// A screen hides most points that are not eligible, but only the test here is certain.

#include "kernels/knn/brute_force/round.h"
#include "kernels/knn/brute_force/screen/progress.h"
#include "kernels/knn/shuffle.h"
#include "knn/brute_force/screen/error_bound.cl"
#include "knn/eligible.cl"
#include "knn/neighbour.cl"

// The first parameters of every kernel of the selection. RESULTS gathers them into a Results.
#define ROUND_PARAMETERS                                                                         \
  RoundArguments round, global const real *limits, global Progress *progress, global real *sums, \
      global uint *rows, global uint *unfinished, global Tally *tally, global const uint *eligible
#define RESULTS \
  { limits, progress, sums + round.offset, rows + round.offset, unfinished, tally }

typedef struct {
  global const real* limits;
  global Progress* progress;
  global real* sums;
  global uint* rows;
  global uint* unfinished;
  global Tally* tally;
} Results;

// Ends a query's round, given the sum at its rank. A bound is often only a guess, so
// after the last round a query is done only if k points are within its bound. Those that are not
// done are added to `unfinished`, and counted in `tally`, which the first round clears.
INLINE void EndRound(RoundArguments round, Results results, uint query, real ranked_sum) {
  const real limit = LimitOf(round.limit, results.limits, round.first_query + query);
  global Progress* progress = results.progress + query;
  const bool is_first = round.is_first;
  const uint listed = is_first ? 0 : progress->listed;
  const uint deferred = is_first ? 0 : progress->deferred;
  const uint retired = is_first ? 0 : progress->retired + listed - deferred;
  double bound = is_first ? fmin((double)limit, round.tolerance.first_bound) : progress->bound;
  if (listed > round.capacity) bound = -INFINITY;
  if (is_first && round.first_query + query == 0) *results.tally = (Tally){0};

  if (!round.is_last) {
    bound = fmin(bound, (double)ranked_sum);
    progress->threshold = ThresholdFor(round.tolerance, progress, bound);
    progress->bound = bound;
    progress->listed = progress->deferred = deferred;
    progress->retired = retired;
  } else if (ranked_sum > bound && bound != limit) {
    results.unfinished[atomic_inc(&results.tally->unfinished)] = round.first_query + query;
  } else {
    // Atomics on one word run one after another, so among thousands of queries some speak for all.
    const uint spoken_for = round.queries >= 4096 ? 16 : 1;
    if (query % spoken_for == 0) atom_add(&results.tally->candidates, (ulong)retired * spoken_for);
  }
}

INLINE Neighbour NoNeighbour(void) { return MakeNeighbour(INFINITY, NO_ROW); }

INLINE Neighbour GetResult(RoundArguments round, Results results, uint query, uint place) {
  const ulong at = (ulong)query * round.keep + place;
  return MakeNeighbour(results.sums[at], results.rows[at]);
}

// The result at the round's rank also ends the round.
INLINE void PutResult(RoundArguments round, Results results, uint query, uint place,
                      Neighbour neighbour) {
  const ulong at = (ulong)query * round.keep + place;
  results.sums[at] = SumOf(neighbour);
  results.rows[at] = RowOf(neighbour);
  if (place + 1 == round.rank) EndRound(round, results, query, SumOf(neighbour));
}

// What one work-group of Select does, or one team.
typedef struct {
  uint query;
  // Its share of the candidates, or of the entries of the runs.
  uint begin;
  uint end;
  // The positions of the query's candidates, if they are listed.
  global const uint* positions;
  // If the candidates were fetched, where the query's first is among them.
  uint first_fetched;
  // It keeps the best `kept` of those that precede `bound`.
  uint kept;
  Neighbour bound;
  // Whether it makes the query's results. Otherwise it makes `run`.
  bool is_final;
  global Neighbour* run;
} Part;

// How far apart two queries' lists are, and two places of one list; see progress.h.
#ifdef SWEPT_ONCE
#define LIST_STRIDE(round) 1
#define PLACE_STRIDE(round) (ulong)(round).queries
#else
#define LIST_STRIDE(round) (ulong)(round).capacity
#define PLACE_STRIDE(round) 1
#endif

// Parts are numbered so that neighbours are the same part of different queries, and so a scan reads
// it from a cache.
INLINE Part PartOf(RoundArguments round, Results results, global const uint* lists,
                   global Neighbour* runs, uint numbered) {
  const uint query = round.skipped + numbered % round.queries;
  const uint number = numbered / round.queries;
  uint count = round.end;
  real bound = LimitOf(round.limit, results.limits, round.first_query + query);
  uint first_fetched = 0;
  uint deferred = 0;
  if (round.capacity != 0) {
    if (round.fetched) first_fetched = results.progress[query].first_fetched;
    const uint listed = results.progress[query].listed;
    deferred = results.progress[query].deferred;
    count = listed <= round.capacity ? listed - deferred : 0;
    if (!round.is_first) bound = results.progress[query].bound;
  }
  const uint length = (count + round.parts - 1) / round.parts;
  Part part;
  part.query = query;
  part.positions = lists + query * LIST_STRIDE(round) + deferred;
  part.first_fetched = first_fetched;
  part.begin = number * length;
  part.end = round.combines ? round.parts * round.run_length : min(part.begin + length, count);
  part.is_final = round.parts == 1 || round.combines;
  part.kept = part.is_final ? round.keep : round.run_length;
  part.bound = MakeNeighbour(bound, NO_ROW);
  part.run = runs + ((ulong)query * round.parts + number) * round.run_length;
  return part;
}

// The row of a query's candidate. A scan takes the rows in order, a round with no lists takes the
// screen's positions in order, and others take them from the query's list.
INLINE uint CandidateRow(RoundArguments round, global const uint* positions, uint candidate) {
  if (round.rank == 0) return candidate;
  const uint position = round.capacity ? positions[candidate * PLACE_STRIDE(round)] : candidate;
  return ShuffledRow(position, round.point_count);
}

// Where a candidate is in the points that the kernel is given.
INLINE uint PlaceOfCandidate(RoundArguments round, uint first_fetched, uint candidate, uint row) {
  return round.fetched ? first_fetched + candidate : row;
}

// Numbers the entries of a query's runs by rank: the first of every run, then the second of every
// run, and so on. So once `parts` consecutive entries are too far, all later ones are.
INLINE Neighbour EntryOfRuns(RoundArguments round, Part part, uint entry) {
  return part.run[entry % round.parts * round.run_length + entry / round.parts];
}

INLINE void PutKept(RoundArguments round, Results results, Part part, uint place,
                    Neighbour neighbour) {
  if (part.is_final) {
    PutResult(round, results, part.query, place, neighbour);
  } else {
    part.run[place] = neighbour;
  }
}
