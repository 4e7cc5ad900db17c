#pragma once

#include "kernels/knn/brute_force/screen/tolerance.h"
#include "kernels/shared.h"

BEGIN_SHARED(clserve::knn)

// The arguments of one launch of the kernels that include selection.cl. Round in
// server/ops/knn/brute_force/plan.h explains the fields that it has too.
SHARED_STRUCT(RoundArguments) {
  Tolerance tolerance;
  double limit;
  // Where the results start in their buffers.
  uint64_t offset;
  // The pass starts at query `first_query` of the task. This launch takes `queries` of the pass,
  // after the first `skipped`.
  uint32_t first_query;
  uint32_t skipped;
  uint32_t queries;
  uint32_t point_count;
  uint32_t d;
  // With a capacity, the candidates are in the lists. Otherwise they are all positions below `end`.
  uint32_t capacity;
  uint32_t end;
  uint32_t keep;
  uint32_t parts;
  uint32_t run_length;
  // Whether this is the launch that combines the runs.
  uint32_t combines;
  // Whether the results already hold the best of earlier rounds.
  uint32_t resumes;
  // The sum at this rank, from 1, bounds the next round. 0 in a scan, which has only one.
  uint32_t rank;
  uint32_t is_first;
  uint32_t is_last;
  // Whether the points that the kernel is given are only the candidates, fetched from the host.
  uint32_t fetched;
};

// What the last round leaves for the host.
SHARED_STRUCT(Tally) {
  // How many points the finished queries listed in all, from which the host works out the
  // inflation.
  uint64_t candidates;
  // How many queries must be searched again.
  uint32_t unfinished;
};

END_SHARED
