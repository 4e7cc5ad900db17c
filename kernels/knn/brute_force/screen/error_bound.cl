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

// A bound that a point with this `score` is within, unless a row was clamped. Nothing relies on
// that, since it serves only as a guess.
INLINE double LikelyBoundOfDistanceScore(Tolerance t, double length, double shift, double score) {
  const double square = fmax(length * length - 2 * score, 0);
  const double radius = sqrt(square + t.accumulation * (6 * length * length + 2 * square));
  const double reach = (radius + shift + t.rounding * (length + radius) + t.shift) / t.scale;
  return reach * reach * (1 + t.sum_rounding) + t.sum_underflow;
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

// About the bound whose least score is `score`: the inverse of LeastDistanceScore.
INLINE double BoundOfLeastDistanceScore(Tolerance t, double length, double shift, double score) {
  const double e = t.accumulation;
  const double square = length * length * (1 - 2 * e + e * e) - 2 * (1 + e) * score;
  const double radius = (sqrt(square) - 2 * e * length) / (1 + e);
  const double reach =
      (radius - shift - t.shift - t.rounding * (length + shift)) / (1 + t.rounding);
  const double distance = reach / t.scale;
  return distance * distance * (1 - t.sum_rounding) - t.sum_underflow;
}

// A "floor" for a point whose score has these bits: a number that its sum exceeds, and as high as
// the score allows. It is worked out roughly and then tested, since a point that does not reach the
// threshold for a bound is not within that bound.
INLINE float FloorOf(Tolerance t, global const Progress* query, uint score_bits) {
  const double score = t.integers ? (double)as_int(score_bits) : (double)as_float(score_bits);
  // This leaves room for what ThresholdBelow takes off.
  const double higher = t.integers ? score + 4 : score + fabs(score) * 0x1p-20 + 4 * FLT_MIN;
  const double rough = t.proof == kProofOfBits ? query->size - 2 * score - 1
                       : t.proof == kProofOfProducts
                           ? -higher / (query->size * t.scale) - t.sum_underflow
                           : BoundOfLeastDistanceScore(t, query->size, query->shift, higher);
  const float floor = clamp(rough - fabs(rough) * 0x1p-22, (double)-FLT_MAX, (double)FLT_MAX);
  const uint threshold = ThresholdFor(t, query, floor);
  const bool holds = t.integers ? score < as_int(threshold) : score < as_float(threshold);
  return holds ? floor : -INFINITY;
}
