// Makes the screen's copy of prepared rows: centred, scaled, brought into range, and rounded to
// CODE. A team takes a row, and each member eight coordinates at a time. Rows and coordinates past
// the end become zeros.

#include "kernels/knn/brute_force/screen/progress.h"
#include "kernels/knn/shuffle.h"
#include "knn/brute_force/screen/error_bound.cl"
#include "knn/brute_force/screen/layout.cl"
#include "knn/load.cl"
#include "knn/teams.cl"

#define OF_PRODUCTS (TERM == NEGATED_PRODUCT)

// Coordinates j to j + 7 of `row` less `centre`, with zeros past the end.
INLINE real8 LoadCentred(global const Point* row, global const real* centre, uint j, uint d,
                         bool aligned) {
#define FOUR_FROM(j) \
  (LoadUpToFourPoints(row, j, d, aligned) - LoadUpToFourReals(centre, j, d, aligned))
  return (real8)(FOUR_FROM(j), FOUR_FROM(j + 4));
#undef FOUR_FROM
}

INLINE float8 Clamped(float8 y, float size) { return y < -size ? -size : y > size ? size : y; }

// Adding 1.5 * 2^23 leaves a float no bits for a fraction.
INLINE float8 NearestIntegers(float8 y) { return (y + 0x1.8p23f) - 0x1.8p23f; }

// Folds values back and forth into [-size, size], like a carpenter's rule. Values within that range
// stay as they are, and no two values end up farther apart.
INLINE float8 Folded(float8 y, float size) {
  const float8 phase = fma(NearestIntegers(y * (0.25f / size)), (float8)(-4 * size), y);
  return 2 * Clamped(phase, size) - phase;
}

// Floats too small to be normal, or to have normal products, become zero.
INLINE float8 NearestCodes(float8 y) {
#if CODE_IS_HALF
  return fabs(y) < 0x1p-14f ? 0 : as_float8((as_uint8(y) + 0x1000) & ~0x1FFFu);
#elif CODE_IS_FLOAT
  return fabs(y) < 0x1p-40f ? 0 : y;
#else
  return NearestIntegers(y);
#endif
}

// Stores the codes of coordinates j to j + 7 of the row at `position`.
INLINE void StoreCodes(float8 codes, uint position, uint j, uint steps, bool is_query,
                       global uint* encoded) {
  union {
    CONCAT(CODE, 8) codes;
    uint words[8 / CODES_IN_WORD];
  } packed;
#if CODE_IS_HALF
  // The codes are float16 values already, so only the exponent's bias changes, from 127 to 15.
  const uint8 size = max(as_uint8(fabs(codes)) >> 13, (uint8)(112 << 10)) - (112 << 10);
  packed.codes = convert_ushort8((as_uint8(codes) >> 16 & 0x8000) | size);
#elif CODE_IS_FLOAT
  packed.codes = codes;
#else
  packed.codes = CONCAT(CONCAT(convert_, CODE), 8)(convert_int8(codes));
#endif
#pragma unroll
  for (uint i = 0; i < 8 / CODES_IN_WORD; ++i) {
    const uint word = j / CODES_IN_WORD + i;
    if (word >= steps * STEP_WORDS) break;
    encoded[WordIndex(position, word, steps, is_query)] = packed.words[i];
  }
}

INLINE double SumOfSquares(float8 values) {
  const double4 low = convert_double4(values.lo), high = convert_double4(values.hi);
  const double4 four = low * low + high * high;
  return (four.x + four.y) + (four.z + four.w);
}

typedef struct {
  double squared_length;
  // How far the codes are from what they stand for.
  double shift;
} EncodedRow;

#if CODE_IS_BITS
// Words of bits are their own codes, and their squared length is how many bits are set.
INLINE EncodedRow EncodeRow(global const Point* row, uint d, uint position,
                            global const REAL* centre, REAL scale, Tolerance t, uint steps,
                            bool is_query, global uint* encoded, local double* squares,
                            local double* errors) {
  uint set = 0;
  for (uint j = Member(); j < steps * STEP_WORDS; j += TEAM) {
    const uint word = j < d ? ((global const uint*)row)[j] : 0;
    encoded[WordIndex(position, j, steps, is_query)] = word;
    set += popcount(word);
  }
  return (EncodedRow){TeamSum(set, squares), 0};
}
#else
// Encodes the first `d` values of `row` at `position`.
INLINE EncodedRow EncodeRow(global const Point* row, uint d, uint position,
                            global const REAL* centre, REAL scale, Tolerance t, uint steps,
                            bool is_query, global uint* encoded, local double* squares,
                            local double* errors) {
  double square = 0;
  double squared_error = 0;
  for (uint j = 8 * Member(); j < steps * STEP_WORDS * CODES_IN_WORD; j += 8 * TEAM) {
    const real8 centred =
        d % 4 == 0 ? LoadCentred(row, centre, j, d, true) : LoadCentred(row, centre, j, d, false);
    const float8 scaled = convert_float8(centred * scale);
    const float8 clamped = Clamped(scaled, t.widest);
    const float8 fitted = CODE_IS_FLOAT ? clamped : Folded(clamped, t.largest);
    const float8 codes = NearestCodes(fitted);
    StoreCodes(codes, position, j, steps, is_query, encoded);
    square += SumOfSquares(codes);
    // Clamping and folding only shorten a distance, but they change a product.
    squared_error += SumOfSquares(OF_PRODUCTS ? fabs(codes - scaled) + 0x1p-22f * fabs(scaled)
                                              : fabs(codes - fitted) + 0x1p-22f * fabs(clamped));
  }
  const EncodedRow result = {TeamSum(square, squares),
                             1.001 * sqrt(TeamSum(squared_error, errors)) + 0x1p-100};
  return result;
}
#endif

// With `is_piece`, `points` starts at row `first` of all `count`, and the teams take its rows in
// order. Otherwise it has them all, and the teams take the positions in order, which writes faster.
// For distances in integers, `largest_shift` gets the bits of the largest shift of any point, if
// that exceeds the one in `t`.
TEAM_KERNEL void EncodePoints(global const Point* points, uint is_piece, uint first, uint count,
                              uint d, uint steps, global const REAL* centre, Tolerance t,
                              global uint* encoded, global score* offsets,
                              global uint* largest_shift) {
  TEAM_TABLE(squares);
  TEAM_TABLE(errors);
  const uint number = first + TeamRow();
  const bool exists = number < count;
  const uint position = exists && is_piece ? PositionOfRow(number, count) : number;
  const ulong place = !exists ? 0 : is_piece ? TeamRow() : ShuffledRow(number, count);
  const EncodedRow row = EncodeRow(points + place * d, exists ? d : 0, position, centre, t.scale, t,
                                   steps, false, encoded, squares, errors);
  if (Member() != 0) return;
  if (t.integers && t.proof == kProofOfDistances && row.shift > t.shift) {
    atomic_max(largest_shift, as_uint((float)row.shift));
  }
  offsets[position] = exists ? OffsetFor(t, row.squared_length, row.shift) : ClosedOffset(t);
}

#if POINTS_ARE_REALS
// `queries` are rounded to the search type. If that changed any value, RESIDUALS is 1 and
// `exact` has each as a pair of the rounded value and the remainder. Both have rows of `given_d`
// values, and this pass starts at their row `first`.
//
// With SHORT_ROWS, `queries` instead holds only this pass's short rows, of `d` values
// each, and `axes_error` is the error of their axes.
TEAM_KERNEL void EncodeQueries(global const REAL* queries, global const double2* exact, uint first,
                               uint count, uint given_d, uint d, uint steps,
                               global const REAL* centre, Tolerance t, double axes_error,
                               global uint* encoded, global Progress* progress) {
  TEAM_TABLE(given_squares);
  TEAM_TABLE(given_peaks);
  TEAM_TABLE(squares);
  TEAM_TABLE(errors);
  const bool exists = TeamRow() < count;
  const uint length = exists ? d : 0;
  global const REAL* query = queries + (ulong)((SHORT_ROWS ? 0 : first) + TeamRow()) * length;

  REAL scale = t.scale;
  const double square =
      OF_PRODUCTS || SHORT_ROWS ? SquaredLength(query, length, 1, given_squares) : 0;
  if (OF_PRODUCTS) {
    const double peak = TeamPeak(query, length, given_peaks);
    // A query too short to scale becomes zeros, for which every point passes.
    const double least_square = REAL_BYTES == 4 ? 0x1p-200 : 0x1p-900;
    scale = square > least_square ? fmin(t.query_length / sqrt(square), t.largest / peak) : 0;
  }
  const EncodedRow row =
      EncodeRow(query, length, TeamRow(), centre, scale, t, steps, true, encoded, squares, errors);
  double shift = row.shift;
#if RESIDUALS
  TEAM_TABLE(remainders);
  double squared_remainder = 0;
  for (uint j = Member(); exists && j < given_d; j += TEAM) {
    const double remainder = t.scale * exact[(ulong)(first + TeamRow()) * given_d + j].y;
    squared_remainder += remainder * remainder;
  }
  shift += 1.001 * sqrt(TeamSum(squared_remainder, remainders));
#endif
  // The error of the axes moves the query, and each point near it, by a share of the query's
  // length.
  if (SHORT_ROWS) shift += 2.01 * axes_error * t.scale * sqrt(square);
  if (!exists || Member() != 0) return;
  const double size = CODE_IS_BITS ? row.squared_length : sqrt(row.squared_length);
  progress[TeamRow()].size = OF_PRODUCTS ? scale : size;
  progress[TeamRow()].shift = shift;
}
#endif
