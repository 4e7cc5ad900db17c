// Merges the neighbours found among some points into the best of the points before them. The new
// ones are [queries, new_k] sums and rows; the best so far and the result are [queries, k] sums and
// indices of type INDEX. All are sorted. A work-item finds what belongs in one place of the result.

#include "knn/results.cl"

// How many of the first `place` of the merged list come from `earlier`, which wins ties because its
// rows are lower.
INLINE uint TakenFromEarlier(global const REAL* earlier, global const REAL* later, uint later_count,
                             uint place) {
  uint low = place - min(place, later_count);
  uint high = place;
  while (low < high) {
    const uint middle = (low + high) / 2;
    if (earlier[middle] <= later[place - 1 - middle]) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// `best_sums` is null before the first points. `limits`, unless null, gets each query's limit for
// the points to come.
kernel void Merge(MergeArguments merge, global const REAL* sums, global const uint* rows,
                  global const uint* origins, global const long* ids, global REAL* values,
                  global INDEX* indices, global const REAL* best_sums,
                  global const INDEX* best_indices, global REAL* limits) {
  FOR_EACH_ELEMENT(i, merge.places) {
    const uint query = (uint)i / merge.k;
    const uint place = (uint)i % merge.k;
    const uint best = query * merge.k;
    const uint found = query * merge.new_k;
    Neighbour neighbour = {INFINITY, -1};
    uint taken = 0;
    if (best_sums) {
      taken = TakenFromEarlier(best_sums + best, sums + found, merge.new_k, place);
      neighbour = (Neighbour){best_sums[best + taken], best_indices[best + taken]};
    }
    const uint from = found + place - taken;
    if (place - taken < merge.new_k && sums[from] < neighbour.sum) {
      neighbour = NewNeighbour(merge, origins, ids, sums[from], rows[from]);
    }
    Put(merge, i, neighbour, values, indices);
    if (limits && place == merge.k - 1) limits[query] = fmin(neighbour.sum, (REAL)merge.limit);
  }
}

// As ReportAlone of report.cl, for only the queries that `which` lists. `merge.places` counts only
// theirs.
kernel void ReportListed(MergeArguments merge, global const REAL* sums, global const uint* rows,
                         global const uint* origins, global const long* ids, global REAL* values,
                         global INDEX* indices, global const uint* which) {
  FOR_EACH_ELEMENT(i, merge.places) {
    const uint place = which[(uint)i / merge.k] * merge.k + (uint)i % merge.k;
    Put(merge, place, NewNeighbour(merge, origins, ids, sums[place], rows[place]), values, indices);
  }
}
