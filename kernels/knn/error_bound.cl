// Why the filter loses no neighbour. A point's score is its offset plus the product of the encoded
// point and the encoded query, and its margin is the score less the query's threshold. These
// functions choose offsets and thresholds so that every point within a query's bound has a positive
// margin; docs/knn.md has the proof, in these names.

typedef struct {
  // s: what points are multiplied by, a power of two.
  double scale;
  // u and a: encoding moves a row y by at most u |y| + a.
  double rounding;
  double flushing;
  // e: a computed margin is off by at most this times the sum of the sizes of its terms.
  double accumulation;
  // g and h: the exact rule is off by at most g times the sum of the sizes of its terms, plus h.
  double sum_rounding;
  double sum_underflow;
} Tolerance;

// W: for inner products, queries are scaled to this length.
#define QUERY_LENGTH 1024.0

// The most that a row's length can have been before encoding.
INLINE double LengthBeforeEncoding(Tolerance t, double length) {
  return (length + t.flushing) / (1 - t.rounding);
}

// From the squared length of the encoded point.
INLINE float DistanceOffset(double squared_length) { return -0.5 * squared_length; }

INLINE float ProductOffset(Tolerance t, double squared_length) {
  const double point = LengthBeforeEncoding(t, sqrt(squared_length));
  const double relative = 2 * t.rounding + t.accumulation + t.sum_rounding;
  return 1.1 * (QUERY_LENGTH * (relative * point + t.flushing) + t.flushing * point);
}

// A finite threshold for scores of at least `value`, with room for the error that it adds to a
// margin itself. NaN, which an infinite bound can give, lets everything pass.
INLINE float ThresholdBelow(Tolerance t, double value) {
  const double finite = fmin(fmax(value, -1e38), 1e38);
  return finite - fabs(finite) * (1.1 * t.accumulation + 0x1p-22) - FLT_MIN;
}

INLINE float DistanceThreshold(Tolerance t, double query_length, double bound) {
  const double reach = t.scale * sqrt((bound + t.sum_underflow) / (1 - t.sum_rounding));
  const double query = LengthBeforeEncoding(t, query_length);
  const double radius = reach + t.rounding * (2 * query + reach) + 2 * t.flushing;
  const double point = query_length + radius;
  return ThresholdBelow(t, 0.5 * (query_length * query_length - radius * radius) -
                               t.accumulation * (query_length * point + 0.5 * point * point));
}

INLINE float ProductThreshold(Tolerance t, double query_scale, double bound) {
  return ThresholdBelow(t, query_scale * t.scale * (-bound - t.sum_underflow));
}
