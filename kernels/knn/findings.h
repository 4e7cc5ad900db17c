#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve::knn)

// What the kernels that prepare rows have found out about their values. It starts as zeros.
SHARED_STRUCT(Findings) {
  // For each kind of fault, the bitwise complement of the first row that has it, or 0 if none has.
  // With the complement, an atomic maximum keeps the first row.
  uint32_t not_finite;
  uint32_t too_large;
  uint32_t inexact;
  uint32_t all_zeros;
  uint32_t bad_latitude;
  // Of points: whether any value is not zero, and whether any is large enough to square.
  uint32_t any_nonzero;
  uint32_t any_sizeable;
  // Of queries: whether rounding to the search type changed any value.
  uint32_t any_rounded;
};

#ifndef __cplusplus
INLINE void NoteFault(global uint* fault, uint row) { atomic_max(fault, ~row); }
#endif

END_SHARED
