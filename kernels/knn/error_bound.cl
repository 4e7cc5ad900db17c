// Why the filter loses no neighbour. A point's score is its offset plus the product of the encoded
// point and the encoded query, and its margin is the score less the query's threshold. These
// functions choose offsets and thresholds so that every point within a query's bound has a positive
// margin; docs/knn.md has the proof, in these letters.

#include "knn/candidates.cl"

typedef struct {
  // s and L: what points are multiplied by, and the size that coordinates are then clamped to.
  double scale;
  double largest;
  // u and a: rounding moves a point y by at most u |y| + a.
  double rounding;
  double shift;
  // e: a computed margin is off by at most this times the sum of the sizes of its terms.
  double accumulation;
  // g and h: the exact rule is off by at most g times the sum of the sizes of its terms, plus h.
  double sum_rounding;
  double sum_underflow;
  // Whether margins are integers.
  ulong integers;
} Tolerance;

// W: for inner products, queries are scaled to this length.
#define QUERY_LENGTH 1024.0

// From the squared length of the encoded point.
INLINE double DistanceOffset(double squared_length) { return -0.5 * squared_length; }

INLINE double ProductOffset(Tolerance t, double squared_length) {
  // Clamping spoils a product, so a point that may have been clamped always passes.
  if (squared_length >= t.largest * t.largest) return INFINITY;
  const double point = (sqrt(squared_length) + t.shift) / (1 - t.rounding);
  const double relative = 2 * t.rounding + t.accumulation + t.sum_rounding;
  return 1.1 * (QUERY_LENGTH * (relative * point + t.shift) + t.shift * point);
}

INLINE double LeastDistanceScore(Tolerance t, double length, double shift, double bound) {
  const double reach = t.scale * sqrt((bound + t.sum_underflow) / (1 - t.sum_rounding));
  const double query = (length + shift) / (1 - t.rounding);
  const double radius = reach + t.rounding * (2 * query + reach) + shift + t.shift;
  const double point = length + radius;
  return 0.5 * (length * length - radius * radius) -
         t.accumulation * (length * point + 0.5 * point * point);
}

INLINE double LeastProductScore(Tolerance t, double query_scale, double bound) {
  return query_scale * t.scale * (-bound - t.sum_underflow);
}

// A finite threshold below `score`, with room for the error that it adds to a margin itself. NaN,
// which an infinite bound can give, lets everything pass.
INLINE uint ThresholdBelow(Tolerance t, double score) {
  if (t.integers) return as_uint((int)fmax(score - 2, OPEN_INTEGER));
  const double finite = fmin(fmax(score, -1e38), 1e38);
  return as_uint((float)(finite - fabs(finite) * (1.1 * t.accumulation + 0x1p-22) - FLT_MIN));
}

INLINE uint ThresholdFor(Tolerance t, Progress query, bool inner_product) {
  if (query.bound == -INFINITY) return t.integers ? CLOSED_INTEGER : as_uint(CLOSED_FLOAT);
  return ThresholdBelow(t, inner_product
                               ? LeastProductScore(t, query.size, query.bound)
                               : LeastDistanceScore(t, query.size, query.shift, query.bound));
}
