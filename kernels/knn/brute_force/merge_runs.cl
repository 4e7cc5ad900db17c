// Merges each query's sorted runs in pairs: [queries, count, length] becomes [queries, (count + 1)
// / 2, merged_length], cut short or padded. The last two become the round's results. A work-item
// finds by bisection where its `span` places start in both runs, then merges them.

#include "knn/brute_force/selection.cl"

kernel void MergeRuns(ROUND_PARAMETERS, global const Neighbour* runs, uint count, uint length,
                      uint span, global Neighbour* merged, uint merged_length) {
  const Results results = RESULTS;
  const uint spans = (merged_length + span - 1) / span;
  const uint pairs = (count + 1) / 2;
  const uint merged_run = (uint)get_global_id(0) / spans;
  const uint query = merged_run / pairs;
  const uint pair = merged_run % pairs;
  if (query >= round.queries) return;
  const uint first = (uint)get_global_id(0) % spans * span;
  global const Neighbour* left = runs + ((ulong)query * count + 2 * pair) * length;
  global const Neighbour* right = left + length;
  const uint right_length = 2 * pair + 1 < count ? length : 0;

  uint i = first - min(first, right_length);
  for (uint high = min(first, length); i < high;) {
    const uint middle = (i + high) / 2;
    const bool is_past = Precedes(right[first - 1 - middle], left[middle]);
    high = is_past ? middle : high;
    i = is_past ? i : middle + 1;
  }

  for (uint place = first; place < min(first + span, merged_length); ++place) {
    const Neighbour from_left = i < length ? left[i] : NoNeighbour();
    const Neighbour from_right = place - i < right_length ? right[place - i] : NoNeighbour();
    const bool takes_right = Precedes(from_right, from_left);
    const Neighbour nearer = takes_right ? from_right : from_left;
    i += !takes_right;
    if (pairs == 1) {
      PutResult(round, results, query, place, nearer);
    } else {
      merged[(ulong)merged_run * merged_length + place] = nearer;
    }
  }
}
