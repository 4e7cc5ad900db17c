// Makes the screen's copy of prepared rows. A team takes a row, and each member eight coordinates
// at a time. Rows and coordinates past the end become zeros.

#include "kernels/knn/brute_force/screen/progress.h"
#include "kernels/knn/shuffle.h"
#include "knn/brute_force/screen/codes.cl"
#include "knn/brute_force/screen/error_bound.cl"
#include "knn/teams.cl"

// Stores the codes of coordinates j to j + 7 of the row at `position`.
INLINE void StoreCodes(EightCodes codes, uint position, uint j, uint steps, bool is_query,
                       global uint* encoded) {
#pragma unroll
  for (uint i = 0; i < 8 / CODES_IN_WORD; ++i) {
    const uint word = j / CODES_IN_WORD + i;
    if (word >= steps * STEP_WORDS) break;
    encoded[WordIndex(position, word, steps, is_query)] = codes.words[i];
  }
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
  Squares mine = {0, 0};
  for (uint j = 8 * Member(); j < steps * STEP_WORDS * CODES_IN_WORD; j += 8 * TEAM) {
    const real8 centred =
        d % 4 == 0 ? LoadCentred(row, centre, j, d, true) : LoadCentred(row, centre, j, d, false);
    StoreCodes(Encode(centred, scale, t, &mine), position, j, steps, is_query, encoded);
  }
  const EncodedRow result = {TeamSum(mine.of_codes, squares),
                             ShiftOf(TeamSum(mine.of_errors, errors))};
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
