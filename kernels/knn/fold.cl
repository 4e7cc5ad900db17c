// Folds one chunk's neighbours into the best of the chunks before it. The chunk has [queries,
// chunk_k] sums and rows; the best so far and the result have [queries, k] sums and indices, all
// sorted. A work-item finds what belongs in one place of the result.

#include "knn/elements.cl"

// What the result holds.
#define REPORT_SUM 0
#define REPORT_ROOT 1
#define REPORT_HALF 2
#define REPORT_NEGATED 3

typedef struct {
  long first_row;
  // Where the result starts in its buffers.
  ulong indices_offset;
  ulong values_offset;
  double limit;
  uint places;
  uint k;
  uint chunk_k;
  uint report;
} Folding;

INLINE REAL Reported(REAL sum, uint report) {
  if (report == REPORT_ROOT) return sqrt(sum);
  if (report == REPORT_HALF) return sum * (REAL)0.5f;
  if (report == REPORT_NEGATED) return sum == 0 ? 0 : -sum;
  return sum;
}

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

// `ids`, `best_sums` and `limits` may be null. `limits` gets each query's limit for the next chunk.
kernel void FoldChunk(Folding folding, global const REAL* sums, global const uint* rows,
                      global const long* ids, global const REAL* best_sums,
                      global const long* best_indices, global REAL* values, global long* indices,
                      global REAL* limits) {
  FOR_EACH_ELEMENT(i, folding.places) {
    REAL sum = INFINITY;
    long index = -1;
    uint from = i;
    bool in_chunk = true;
    if (best_sums || folding.chunk_k < folding.k) {
      const uint place = (uint)i % folding.k;
      const uint best = i - place;
      const uint chunk = (uint)i / folding.k * folding.chunk_k;
      uint taken = 0;
      if (best_sums) {
        taken = TakenFromEarlier(best_sums + best, sums + chunk, folding.chunk_k, place);
        sum = best_sums[best + taken];
        index = best_indices[best + taken];
      }
      from = chunk + place - taken;
      in_chunk = place - taken < folding.chunk_k;
    }
    if (in_chunk && sums[from] < sum) {
      sum = sums[from];
      index = ids ? ids[rows[from]] : folding.first_row + rows[from];
    }
    values[folding.values_offset + i] = Reported(sum, folding.report);
    indices[folding.indices_offset + i] = index;
    if (limits && (uint)i % folding.k == folding.k - 1) {
      limits[(uint)i / folding.k] = fmin(sum, (REAL)folding.limit);
    }
  }
}
