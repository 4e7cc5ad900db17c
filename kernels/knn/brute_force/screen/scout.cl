// A sweep that "scouts" has no bound to go by. Each lane lists just the best point that it has seen
// for each of its queries, so a query gets four from each slice. Measuring those gives nearly as
// tight a bound as measuring all the points would. A lane's thresholds are its best scores so far.

#include "knn/brute_force/screen/notes.cl"

// Lower than the score of any point that may be a neighbour.
#define NO_SCORE (CODE_IS_FLOAT ? (score)-FLT_MAX : (score)OPEN_INTEGER)

// The best of one query's four scores with the fragment at the unit's `point`, if it is a new best.
INLINE void KeepBestOfFour(score4 scores, uint point, score* best, uint* best_point) {
  const score highest = Highest(scores);
  if (highest < *best) return;
  *best = highest;
  *best_point = point + (scores.x == highest   ? 0
                         : scores.y == highest ? 1
                         : scores.z == highest ? 8
                                               : 9);
}

// The same for the two queries in a product of mma.cl.
INLINE void KeepBest(score8 scores, uint point, score* best, uint* best_points) {
  KeepBestOfFour(scores.s0145, point, best, best_points);
  KeepBestOfFour(scores.s2367, point, best + 1, best_points + 1);
}

// Each lane has its own place in the list of its query number `query`.
INLINE void ListBest(SweepArguments sweep, Lists lists, Unit unit, uint query, uint best_point) {
  query = QueryOfLane(unit, query);
  if (query >= sweep.queries) return;
  const uint place = (unit.begin - sweep.begin) / sweep.slice * 4 + LaneOf() % 4;
  FillPlace(sweep, lists, query, place, unit.begin + FirstPointOfLane() + best_point, 0);
  if (place != 0) return;
  lists.progress[query].listed = sweep.capacity;
  lists.progress[query].deferred = 0;
}
