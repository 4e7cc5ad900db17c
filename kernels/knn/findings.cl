// What preparing rows has found, as Findings in prepare.cc. It starts as zeros.

typedef struct {
  // For each fault, the complement of the first row that has it.
  uint not_finite;
  uint too_large;
  uint inexact;
  uint all_zeros;
  // Whether any value is not zero, and whether any is large enough to square.
  uint any_nonzero;
  uint any_sizeable;
} Findings;

INLINE void Blame(global uint* fault, uint row) { atomic_max(fault, ~row); }
