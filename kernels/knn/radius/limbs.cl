// Cuts a weight into its limbs; see LIMB_BITS.

#include "kernels/knn/radius/sink.h"

// Returns the next limb of a scaled weight, from the highest down, and leaves the others in `rest`.
INLINE int TakeLimb(double* rest) {
  const int whole = (int)*rest;
  *rest = (*rest - whole) * (1 << LIMB_BITS);
  return whole;
}
