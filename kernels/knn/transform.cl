// Turns given rows into those that a metric measures. unit_length.cl does so for the cosine.

#include "kernels/knn/findings.h"
#include "kernels/knn/metrics/elementary.h"
#include "knn/given.cl"
#include "primitives/elements.cl"

// Works in place, on rows that Convert has made. The `lengths` of the axes are `stride` apart.
kernel void WrapIntoBox(global REAL* values, uint count, uint d, global const double* lengths,
                        uint stride) {
  FOR_EACH_ELEMENT(row, count) {
    for (uint axis = 0; axis < d; ++axis) {
      values[row * d + axis] = (REAL)Wrapped(values[row * d + axis], lengths[axis * stride]);
    }
  }
}

// Makes each (latitude, longitude) a point of the unit sphere. A bad row becomes (0, 0), and
// Convert has already noted those with a value beyond `largest`.
kernel void PlaceOnSphere(global const SOURCE* restrict source, uint count, uint in_degrees,
                          double pole, double largest, global REAL* restrict target,
                          global Findings* findings) {
  FOR_EACH_ELEMENT(row, count) {
    const double latitude = LOAD_GIVEN(source, 2 * row);
    const double longitude = LOAD_GIVEN(source, 2 * row + 1);
    if (fabs(latitude) > pole) NoteFault(&findings->bad_latitude, row);
    const bool fits = fabs(latitude) <= pole && fabs(longitude) <= largest;
    const SineAndCosine north = SinCos(fits ? latitude : 0, in_degrees);
    const SineAndCosine east = SinCos(fits ? longitude : 0, in_degrees);
    target[3 * row] = north.cosine * east.cosine;
    target[3 * row + 1] = north.cosine * east.sine;
    target[3 * row + 2] = north.sine;
  }
}

// Packs rows of `bytes` bytes into rows of `d` words, padded with zeros. There are `count` words in
// all.
kernel void PackBits(global const uchar* restrict source, uint bytes, uint d, ulong count,
                     global uint* restrict target) {
  FOR_EACH_ELEMENT(i, count) {
    const uint first = i % d * 4;
    global const uchar* row = source + i / d * bytes;
    uint word = 0;
    for (uint j = first; j < min(first + 4, bytes); ++j) word = word << 8 | row[j];
    target[i] = word;
  }
}
