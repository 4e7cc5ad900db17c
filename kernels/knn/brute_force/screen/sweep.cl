// What the three screens share: panels.cl, warps.cl and warpgroups.cl.

#include "kernels/knn/brute_force/screen/progress.h"
#include "kernels/knn/brute_force/screen/sweep.h"
#include "knn/brute_force/screen/layout.cl"
#include "knn/brute_force/screen/slots.cl"

#define UNROLLED _Pragma("unroll")

// The last parameters of every screen, which LISTS gathers into a Lists. `moves` is as in
// slots.cl, and `listed_scores` may be null.
#define LIST_PARAMETERS                                                               \
  global const uint *moves, global Progress *progress, global uint *listed_positions, \
      global uint *listed_scores
#define LISTS \
  { moves, progress, listed_positions, listed_scores }

typedef struct {
  global const uint* moves;
  global Progress* progress;
  global uint* positions;
  global uint* scores;
} Lists;

// Encoded queries are padded with rows that have no Progress.
INLINE score ThresholdOf(SweepArguments sweep, Lists lists, uint query) {
  if (query >= sweep.queries) return CODE_IS_FLOAT ? CLOSED_FLOAT : CLOSED_INTEGER;
  return CONCAT(as_, SCORE)(lists.progress[query].threshold);
}

// Reserves `count` places in the query's list, and returns the first. They may lie past its end.
INLINE uint TakePlaces(SweepArguments sweep, Lists lists, uint query, uint count) {
  if (count == 0 || query >= sweep.queries) return sweep.capacity;
  return atomic_add(&lists.progress[query].listed, count);
}

INLINE void FillPlace(SweepArguments sweep, Lists lists, uint query, uint place, uint slot,
                      uint score_bits) {
  if (place >= sweep.capacity) return;
  const ulong at = (ulong)query * sweep.capacity + place;
  lists.positions[at] = PositionInSlot(lists.moves, slot);
  if (lists.scores) lists.scores[at] = score_bits;
}
