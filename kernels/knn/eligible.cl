// `eligible` has a bit for each point, which is set if the point may be a neighbour. If it is null,
// all may.
INLINE bool IsEligible(global const uint* eligible, uint row) {
  return !eligible || (eligible[row / 32] >> row % 32 & 1) != 0;
}
