// How the kernels that merge and report neighbours write one place of their result: a sum or a
// distance, and an index of type INDEX.

#include "kernels/knn/metrics/report.h"
#include "knn/numbering.cl"
#include "primitives/elements.cl"

typedef struct {
  REAL sum;
  INDEX index;
} Neighbour;

INLINE Neighbour NewNeighbour(MergeArguments merge, global const uint* origins,
                              global const long* ids, REAL sum, uint row) {
  if (sum == INFINITY) return (Neighbour){sum, -1};
  return (Neighbour){sum, IndexOfRow(merge, origins, ids, row)};
}

INLINE void Put(MergeArguments merge, uint place, Neighbour neighbour, global REAL* values,
                global INDEX* indices) {
  values[merge.values_offset + place] = Reported(neighbour.sum, merge.report);
  indices[merge.indices_offset + place] = neighbour.index;
}
