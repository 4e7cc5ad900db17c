// Turns the counts of a page of queries into the places where their lists end. Each work-item takes
// a run of `run` counts, and RUNS_IN_BLOCK runs form a block.

#include "kernels/knn/radius/sink.h"

// `block_totals` and `summary` start as zeros.
kernel void TotalRuns(global const ulong* counts, uint queries, uint run, global ulong* run_totals,
                      global ulong* block_totals, global ListSizes* summary) {
  const uint item = get_global_id(0);
  if (item * run >= queries) return;
  ulong total = 0;
  uint longest = 0;
  for (uint i = item * run; i < min(item * run + run, queries); ++i) {
    total += counts[i];
    longest = max(longest, (uint)counts[i]);
  }
  run_totals[item] = total;
  atom_add(block_totals + item / RUNS_IN_BLOCK, total);
  atomic_max(&summary->longest, longest);
}

// The page's first list starts at `start`.
kernel void AccumulateRuns(global ulong* counts, uint queries, uint run,
                           global const ulong* run_totals, global const ulong* block_totals,
                           ulong start, global ListSizes* summary) {
  const uint item = get_global_id(0);
  if (item * run >= queries) return;
  ulong end = start;
  for (uint block = 0; block < item / RUNS_IN_BLOCK; ++block) end += block_totals[block];
  for (uint other = item - item % RUNS_IN_BLOCK; other < item; ++other) end += run_totals[other];
  const uint last = min(item * run + run, queries);
  for (uint i = item * run; i < last; ++i) counts[i] = end += counts[i];
  if (last == queries) summary->total = end - start;
}
