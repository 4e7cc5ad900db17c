#include "kernels/knn/shuffle.h"
#include "knn/load.cl"
#include "primitives/elements.cl"

// Fills `sample`, of `elements` in all, with the first rows of the shuffled order. That starts
// again after all `count`.
kernel void SampleRows(global const Point* points, uint count, uint d, global real* sample,
                       ulong elements) {
  FOR_EACH_ELEMENT(i, elements) {
    const ulong row = ShuffledRow((uint)(i / d) % count, count);
    sample[i] = LoadPoint(points + row * d, i % d);
  }
}
