// A faster merge.cl for a search of a single source: k new neighbours, and no earlier ones.

#include "knn/results.cl"

kernel void ReportAlone(MergeArguments merge, global const REAL* sums, global const uint* rows,
                        global const uint* origins, global const long* ids, global REAL* values,
                        global INDEX* indices) {
  // Two loads of each kind are under way at once.
  const uint half_places = (merge.places + 1) / 2;
  FOR_EACH_ELEMENT(i, half_places) {
    REAL sum[2];
    uint row[2];
#pragma unroll
    for (uint j = 0; j < 2; ++j) {
      const uint from = min((uint)i + j * half_places, merge.places - 1);
      sum[j] = sums[from];
      row[j] = rows[from];
    }
#pragma unroll
    for (uint j = 0; j < 2; ++j) {
      const uint place = i + j * half_places;
      if (place >= merge.places) break;
      Put(merge, place, NewNeighbour(merge, origins, ids, sum[j], row[j]), values, indices);
    }
  }
}
