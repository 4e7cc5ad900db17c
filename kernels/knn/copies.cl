// Keeps surplus copies of a point out of a filter; server/ops/knn/copies.h says why. Points are
// dense rows of REAL, and a work-item takes them one at a time.

#include "knn/elements.cl"
#include "knn/shuffle.cl"

INLINE bool AreEqual(global const REAL* row, global const REAL* other, uint d) {
  uint j = 0;
  while (j < d && row[j] == other[j]) ++j;
  return j == d;
}

// A point's label is the number of the common row that it equals, or else `common_count`.
kernel void LabelCopies(global const REAL* points, uint count, uint d, global const REAL* common,
                        uint common_count, global uint* labels) {
  FOR_EACH_ELEMENT(row, count) {
    uint label = 0;
    while (label < common_count && !AreEqual(points + row * d, common + (ulong)label * d, d)) {
      ++label;
    }
    labels[row] = label;
  }
}

// Gives an offset that reaches no threshold to each point with at least `k` earlier copies.
kernel void HideCopies(global const uint* earlier, uint count, uint k, global float* offsets) {
  FOR_EACH_ELEMENT(position, count) {
    if (earlier[ShuffledRow(position, count)] >= k) offsets[position] = -INFINITY;
  }
}
