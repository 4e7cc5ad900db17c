#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve::knn)

// The arguments of merge.cl and report.cl.
SHARED_STRUCT(MergeArguments) {
  // The index of the new neighbours' row 0, if they have no ids.
  int64_t first_row;
  // Where the result starts in its buffers.
  uint64_t indices_offset;
  uint64_t values_offset;
  double limit;
  // Queries times k.
  uint32_t places;
  uint32_t k;
  // How many new neighbours each query has.
  uint32_t new_k;
  // The Report that turns sums into the result's values.
  uint32_t report;
};

END_SHARED
