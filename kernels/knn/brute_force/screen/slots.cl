// Where a screen keeps each position. A screen that sort_windows.cl has sorted has a table of
// `moves`; in any other that is null, and a position's slot is the position itself.
//
// The low half of entry i has the position in slot i, and the high half has the slot of position i.
// Both leave out the high bits, which they share with i.

#include "kernels/knn/brute_force/screen/sweep.h"

INLINE uint PositionInSlot(global const uint* moves, uint slot) {
  return moves ? slot - slot % SORTED_WINDOW + (moves[slot] & 0xFFFF) : slot;
}

INLINE uint SlotOfPosition(global const uint* moves, uint position) {
  return moves ? position - position % SORTED_WINDOW + (moves[position] >> 16) : position;
}
