// A work-group sorts a list of neighbours.

#include "knn/neighbour.cl"

// One step of a bitonic network whose exchanges all put the nearer first, so that any size will do.
// It starts to merge runs of `sorted` entries with a `gap` as large, which each later step halves.
INLINE void SortingStep(LIST_SPACE Neighbour* list, uint size, uint sorted, uint gap, uint worker,
                        uint workers) {
  const uint flip = gap == sorted ? 2 * gap - 1 : gap;
  for (uint pair = worker;; pair += workers) {
    const uint low = pair + (pair & -gap);
    if (low >= size) break;
    const uint high = low ^ flip;
    if (high >= size) continue;
    const Neighbour a = list[low];
    const Neighbour b = list[high];
    if (Precedes(b, a)) {
      list[low] = b;
      list[high] = a;
    }
  }
}

// The list must be complete at a barrier before the call. The group may split into equal sets of
// `workers`, each with its own list of at most `largest` entries.
INLINE void SortEachNearestFirst(LIST_SPACE Neighbour* list, uint size, uint largest, uint worker,
                                 uint workers) {
  for (uint sorted = 1, gap = 1; sorted < largest;) {
    SortingStep(list, size, sorted, gap, worker, workers);
    barrier(LIST_FENCE);
    sorted = gap == 1 ? 2 * sorted : sorted;
    gap = gap == 1 ? sorted : gap / 2;
  }
}

// The same for one list, or for lists of one size.
INLINE void SortNearestFirst(LIST_SPACE Neighbour* list, uint size, uint worker, uint workers) {
  SortEachNearestFirst(list, size, size, worker, workers);
}
