// From the row of a point among those that were searched, to the index that the caller sees.

#include "kernels/knn/merge.h"

// `origins` and `ids` are those of a RowNumbering, and either may be null.
INLINE long IndexOfRow(MergeArguments merge, global const uint* origins, global const long* ids,
                       uint row) {
  if (origins) row = origins[row];
  return ids ? ids[row] : merge.first_row + row;
}
