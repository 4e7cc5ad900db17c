#pragma once

#include "kernels/knn/brute_force/screen/tolerance.h"
#include "kernels/shared.h"

BEGIN_SHARED(clserve::knn)

// One launch of a screen: `queries` against the slots (see slots.cl) from `begin` to `end`.
SHARED_STRUCT(SweepArguments) {
  uint32_t queries;
  // Work is shared out in units of one group of queries by one slice of positions.
  uint32_t query_groups;
  uint32_t slice;
  // In warps.cl, how many groups of queries a work-group takes.
  uint32_t across;
  uint32_t begin;
  uint32_t end;
  // The steps in the product of two rows. Each takes STEP_WORDS words of a row.
  uint32_t steps;
  // The length of each query's list.
  uint32_t capacity;
};

// One launch of single_sweep.cl: `queries` of a task, from `first_query` on, against all the
// points.
SHARED_STRUCT(SingleSweepArguments) {
  Tolerance tolerance;
  double limit;
  uint32_t first_query;
  uint32_t queries;
  uint32_t point_count;
  uint32_t d;
  uint32_t k;
  uint32_t capacity;
};

END_SHARED

// How many positions sort_windows.cl sorts among themselves.
#define SORTED_WINDOW 4096
