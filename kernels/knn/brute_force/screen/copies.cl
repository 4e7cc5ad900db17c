// Finds the copies of common points; server/ops/knn/brute_force/screen/copies.h says why. A
// work-item takes points one at a time.

#include "knn/load.cl"
#include "primitives/elements.cl"

// Words of bits are held as floats, but they are not numbers.
#if TERM == DIFFERING_BITS
#define COMPARED(value) as_uint(value)
#else
#define COMPARED(value) (value)
#endif

INLINE bool AreEqual(global const Point* row, global const REAL* other, uint d) {
  uint j = 0;
  while (j < d && COMPARED(LoadPoint(row, j)) == COMPARED(other[j])) ++j;
  return j == d;
}

// A point's label is the number of the common row that it equals, or else `common_count`.
// `points` starts at row `first`.
kernel void LabelCopies(global const Point* points, uint first, uint count, uint d,
                        global const REAL* common, uint common_count, global uint* labels) {
  FOR_EACH_ELEMENT(row, count) {
    uint label = 0;
    while (label < common_count && !AreEqual(points + row * d, common + (ulong)label * d, d)) {
      ++label;
    }
    labels[first + row] = label;
  }
}
