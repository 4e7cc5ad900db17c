// Makes the Coordinates of queries for a metric that has parameters; see difference.cl.

#include "knn/difference.cl"
#include "knn/given.cl"
#include "primitives/elements.cl"

// `source` has `count` rows of finite values, which float64 holds exactly. `lengths` has the
// periodic box's length along each axis, `stride` apart, and is null if there is no box.
kernel void AddParameters(global const SOURCE* restrict source, uint count, uint d,
                          global const double* lengths, uint stride, double p,
                          global Coordinate* restrict coordinates) {
  FOR_EACH_ELEMENT(row, count) {
    for (uint axis = 0; axis < d; ++axis) {
      const double length = lengths ? lengths[axis * stride] : INFINITY;
      const ulong i = row * d + axis;
      coordinates[i] = (Coordinate){Wrapped(LOAD_GIVEN(source, i), length), length / 2, p};
    }
  }
}
