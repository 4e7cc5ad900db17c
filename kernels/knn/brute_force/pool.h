// What pool.cl and the host share. server/ops/knn/brute_force/pool.h says what a pool is.
#pragma once

#include "kernels/knn/brute_force/screen/tolerance.h"
#include "kernels/shared.h"

BEGIN_SHARED(clserve::knn)

// The entries of all the pools form a [queries, size] array.
SHARED_STRUCT(PoolEntry) {
  // The key of the row's floor, which is a float that its sum exceeds.
  int32_t key;
  uint32_t row;
};

SHARED_STRUCT(PoolState) {
  // Every eligible row that has been swept is in the pool, or has a sum above this.
  double bound;
  uint32_t count;
  // The entries with a key below this have been listed to be measured.
  int32_t measured_below;
};

// The arguments of one launch of Admit.
SHARED_STRUCT(Admission) {
  Tolerance tolerance;
  // The pass starts at this query of the task.
  uint32_t first_query;
  // The screen's points are these rows of all that are pooled.
  uint32_t first_row;
  uint32_t point_count;
  // The length of each list, and of each pool.
  uint32_t capacity;
  uint32_t size;
  // At most this many of the screen's own points stay in a pool.
  uint32_t rank;
};

END_SHARED
