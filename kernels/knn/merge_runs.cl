// Merges each query's sorted runs in pairs: [queries, runs, length] becomes [queries, (runs + 1) /
// 2, merged_length], cut short or padded. A work-item finds by bisection where its `span` places
// start in both runs, then merges them.

#include "knn/distance.cl"

kernel void MergeRuns(global const real* sums, global const uint* rows, uint queries, uint runs,
                      uint length, uint span, global real* merged_sums, global uint* merged_rows,
                      ulong merged_offset, uint merged_length) {
  const uint spans = (merged_length + span - 1) / span;
  const uint pairs = (runs + 1) / 2;
  const uint merged_run = get_global_id(0) / spans;
  const uint query = merged_run / pairs;
  const uint pair = merged_run % pairs;
  if (query >= queries) return;
  const uint first = get_global_id(0) % spans * span;
  const ulong left = ((ulong)query * runs + 2 * pair) * length;
  const ulong right = left + length;
  const uint right_length = 2 * pair + 1 < runs ? length : 0;

  uint i = first - min(first, right_length);
  for (uint high = min(first, length); i < high;) {
    const uint middle = (i + high) / 2;
    const ulong rival = right + (first - 1 - middle);
    if (IsNearer(sums[rival], rows[rival], sums[left + middle], rows[left + middle])) {
      high = middle;
    } else {
      i = middle + 1;
    }
  }

  const ulong target = merged_offset + (ulong)merged_run * merged_length;
  for (uint place = first; place < min(first + span, merged_length); ++place) {
    const uint j = place - i;
    const real left_sum = i < length ? sums[left + i] : INFINITY;
    const uint left_row = i < length ? rows[left + i] : NO_ROW;
    const real right_sum = j < right_length ? sums[right + j] : INFINITY;
    const uint right_row = j < right_length ? rows[right + j] : NO_ROW;
    const bool takes_right = IsNearer(right_sum, right_row, left_sum, left_row);
    merged_sums[target + place] = takes_right ? right_sum : left_sum;
    merged_rows[target + place] = takes_right ? right_row : left_row;
    i += !takes_right;
  }
}
