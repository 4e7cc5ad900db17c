// What the two screens, panels.cl and fragments.cl, share.

#include "kernels/knn/brute_force/screen/progress.h"
#include "kernels/knn/brute_force/screen/sweep.h"
#include "knn/brute_force/screen/layout.cl"

#define UNROLLED _Pragma("unroll")

// Encoded queries are padded with rows that have no Progress.
INLINE margin ThresholdOf(SweepArguments sweep, global const Progress* progress, uint query) {
  if (query >= sweep.queries) return CODE_IS_FLOAT ? CLOSED_FLOAT : CLOSED_INTEGER;
  return CONCAT(as_, MARGIN)(progress[query].threshold);
}

// Reserves `count` slots in the query's list, and returns the first. They may lie past its end.
INLINE uint TakeSlots(SweepArguments sweep, global Progress* progress, uint query, uint count) {
  if (count == 0 || query >= sweep.queries) return sweep.capacity;
  return atomic_add(&progress[query].listed, count);
}

INLINE void FillSlot(SweepArguments sweep, global uint* lists, uint query, uint slot,
                     uint position) {
  if (slot < sweep.capacity) lists[(ulong)query * sweep.capacity + slot] = position;
}

INLINE bool AllNegative(int8 values) {
  const int4 four = values.lo & values.hi;
  const int2 two = four.lo & four.hi;
  return (two.x & two.y) < 0;
}
