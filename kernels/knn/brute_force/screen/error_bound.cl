// Why the screen loses no neighbour. A point's score is its offset plus the product of the encoded
// point and the encoded query. These functions choose offsets and thresholds so that every point
// within a query's bound scores at least the query's threshold; docs/internals/brute-force.md has
// the proof, in these letters.

#include "kernels/knn/brute_force/screen/progress.h"
#include "kernels/knn/brute_force/screen/tolerance.h"

// The offset of a row that no query may list.
INLINE double ClosedOffset(Tolerance t) {
  return t.integers ? (double)(OPEN_INTEGER - 1) : -INFINITY;
}

// A point's offset, from the squared length of its encoded row and its own shift.
INLINE double OffsetFor(Tolerance t, double squared_length, double shift) {
  if (t.proof != kProofOfProducts) return -0.5 * squared_length;
  const double length = sqrt(squared_length);
  const double relative = t.rounding + t.accumulation + t.sum_rounding;
  const double offset =
      1.05 * (t.query_length * (shift + relative * (length + shift)) + t.shift * length);
  return t.integers ? fmin(offset + 1, 2 * HIGHEST_INTEGER) : offset;
}

// The least score of any point within `bound` of a query that has this encoded `length` and
// `shift`.
INLINE double LeastDistanceScore(Tolerance t, double length, double shift, double bound) {
  const double reach = t.scale * sqrt((bound + t.sum_underflow) / (1 - t.sum_rounding));
  const double point_shift = t.rounding * (length + shift + reach) + t.shift;
  const double radius = reach + shift + point_shift;
  const double point = length + radius;
  return 0.5 * (length * length - radius * radius) -
         t.accumulation * (length * point + 0.5 * point * point);
}

INLINE double LeastProductScore(Tolerance t, double query_scale, double bound) {
  return query_scale * t.scale * (-bound - t.sum_underflow);
}

// A finite threshold below `score`, with room for its own rounding. NaN, which an infinite bound
// can give, lets everything pass.
INLINE uint ThresholdBelow(Tolerance t, double score) {
  if (t.integers) return as_uint((int)fmin(fmax(score - 2, OPEN_INTEGER), HIGHEST_INTEGER));
  const double finite = fmin(fmax(score, -1e38), 1e38);
  return as_uint((float)(finite - fabs(finite) * 0x1p-22 - FLT_MIN));
}

INLINE uint ThresholdFor(Tolerance t, global const Progress* query, double bound) {
  if (bound == -INFINITY) return t.integers ? CLOSED_INTEGER : as_uint(CLOSED_FLOAT);
  // The product of bits is exact, so this needs no room for errors.
  if (t.proof == kProofOfBits) {
    return as_uint((int)fmax(ceil(0.5 * (query->size - bound)), OPEN_INTEGER));
  }
  return ThresholdBelow(t, t.proof == kProofOfProducts
                               ? LeastProductScore(t, query->size, bound)
                               : LeastDistanceScore(t, query->size, query->shift, bound));
}
