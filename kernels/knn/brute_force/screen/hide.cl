// Keeps points from passing a screen, by replacing their offsets with a very low one, whose bits
// are `hiding`. Offsets are in the order of the slots, and `moves` is as in slots.cl.

#include "kernels/knn/shuffle.h"
#include "knn/brute_force/screen/slots.cl"
#include "knn/eligible.cl"
#include "primitives/elements.cl"

// Hides each point that has at least `enough` earlier copies.
kernel void HideCopies(global const uint* earlier, uint enough, uint count, uint hiding,
                       global const uint* moves, global uint* offsets) {
  FOR_EACH_ELEMENT(position, count) {
    if (earlier[ShuffledRow(position, count)] >= enough)
      offsets[SlotOfPosition(moves, position)] = hiding;
  }
}

// Hides each point whose bit is clear. A work-item takes a word of 32 bits at a time.
kernel void HideIneligible(global const uint* eligible, uint count, uint hiding,
                           global const uint* moves, global uint* offsets) {
  FOR_EACH_ELEMENT(word, (count + 31) / 32) {
    for (uint bits = ~eligible[word]; bits != 0; bits &= bits - 1) {
      const uint row = (uint)word * 32 + 31 - clz(bits & -bits);
      if (row < count) offsets[SlotOfPosition(moves, PositionOfRow(row, count))] = hiding;
    }
  }
}

// Copies `original`, which has `padded_count` offsets, and hides the points whose bit is clear.
// This tests every point, but it writes in order, so it is faster when many are hidden.
kernel void CopyEligible(global const uint* eligible, global const uint* original, uint count,
                         uint padded_count, uint hiding, global const uint* moves,
                         global uint* offsets) {
  FOR_EACH_ELEMENT(slot, padded_count) {
    const uint offset = original[slot];
    const uint position = PositionInSlot(moves, slot);
    const bool is_hidden = position < count && !IsEligible(eligible, ShuffledRow(position, count));
    offsets[slot] = is_hidden ? hiding : offset;
  }
}
