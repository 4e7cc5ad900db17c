// What shorten_cpu.cl and shorten_gpu.cl share. They make short rows: a row's coordinates along a
// few axes, and then the length of the rest of it. That length is the root of a difference of
// squares, so all the arithmetic is in float64.

#include "knn/load.cl"

// A kernel shortens `count` rows of `points`, from row `first` on, to `width` coordinates each.
// `centre` and `basis` are as in Axes of server/ops/knn/short_rows/axes.h.
#define SHORTEN_PARAMETERS                                                \
  global const Point *points, uint first, uint count, uint d, uint width, \
      global const double4 *centre, global const double *basis, global real *short_rows

// A work-item takes a "band" of BAND_ROWS rows at once, so that it loads each axis once for all.
#define FOR_EACH_ROW(r) _Pragma("unroll") for (uint r = 0; r < BAND_ROWS; ++r)

// Coordinates j to j + 3 of `row` less `centre`, with zeros past the end.
INLINE double4 FourCentred(global const Point* row, global const double4* centre, uint j, uint d,
                           bool aligned) {
  return convert_double4(LoadUpToFourPoints(row, j, d, aligned)) - centre[j / 4];
}

INLINE double SumOfFour(double4 four) { return (four.x + four.y) + (four.z + four.w); }

// Replaces the last coordinate, whose axis is zeros, given the squared length of the rest.
INLINE void StoreRest(global real* short_row, uint width, double square) {
  short_row[width - 1] = sqrt(fmax(square, 0.0));
}
