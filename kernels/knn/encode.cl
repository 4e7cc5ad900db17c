// Makes the filter's copy of prepared rows: centred, scaled, clamped, and rounded to CODE. A team
// takes a row. Rows and coordinates past the end become zeros.

#include "knn/candidates.cl"
#include "knn/error_bound.cl"
#include "knn/filter_layout.cl"
#include "knn/shuffle.cl"
#include "knn/teams.cl"

// Stores the code for `value`, and returns what it stands for. Floats too small to be normal, or to
// have normal products, become zero.
INLINE float StoreCode(float value, global CODE* codes, ulong index) {
#if CODE_IS_HALF
  const float code = fabs(value) < 0x1p-14f ? 0 : as_float((as_uint(value) + 0x1000) & ~0x1FFFu);
  vstore_half(code, index, (global half*)codes);
#elif CODE_IS_FLOAT
  const float code = fabs(value) < 0x1p-40f ? 0 : value;
  codes[index] = code;
#else
  // A sum this large has no bits left for a fraction.
  const float code = (value + 0x1.8p23f) - 0x1.8p23f;
  codes[index] = (CODE)code;
#endif
  return code;
}

typedef struct {
  double squared_length;
  // For floats, that of the tolerance; for integers, as measured.
  double shift;
} EncodedRow;

// Encodes the first `d` values of `row` as the team's row.
INLINE EncodedRow EncodeRow(global const REAL* row, uint d, global const REAL* centre, REAL scale,
                            Tolerance tolerance, uint steps, bool is_query, global CODE* codes,
                            local double* squares, local double* residuals) {
  const float largest = tolerance.largest;
  FOR_EACH_STRAND(strand) {
    double square = 0;
    double residual = 0;
    for (uint j = strand; j < steps * STEP_WORDS * CODES_IN_WORD; j += STRANDS) {
      const float value =
          j < d ? clamp((float)((row[j] - centre[j]) * scale), -largest, largest) : 0;
      const ulong word = WordIndex(TeamRow(), j / CODES_IN_WORD, steps, is_query);
      const double code = StoreCode(value, codes, word * CODES_IN_WORD + j % CODES_IN_WORD);
      square += code * code;
      residual += (value - code) * (value - code);
    }
    squares[strand] = square;
    if (!CODE_IS_FLOAT) residuals[strand] = residual;
  }
  EncodedRow encoded = {SumOfStrands(squares), tolerance.shift};
  if (!CODE_IS_FLOAT) encoded.shift = 1.001 * sqrt(SumOfStrands(residuals));
  return encoded;
}

// `largest_shift` gets the bits of the largest shift that is beyond that of the tolerance.
TEAM_KERNEL void EncodePoints(global const REAL* points, uint count, uint d, uint steps,
                              global const REAL* centre, Tolerance tolerance, uint inner_product,
                              global CODE* codes, global margin* offsets,
                              global uint* largest_shift) {
  STRAND_TABLE(squares);
  STRAND_TABLE(residuals);
  const uint position = TeamRow();
  const bool exists = position < count;
  global const REAL* point = points + (exists ? (ulong)ShuffledRow(position, count) * d : 0);
  const EncodedRow encoded = EncodeRow(point, exists ? d : 0, centre, tolerance.scale, tolerance,
                                       steps, false, codes, squares, residuals);
  if (!LeadsTeam()) return;
  if (encoded.shift > tolerance.shift) atomic_max(largest_shift, as_uint((float)encoded.shift));
  offsets[position] = inner_product ? ProductOffset(tolerance, encoded.squared_length)
                                    : DistanceOffset(encoded.squared_length);
}

TEAM_KERNEL void EncodeQueries(global const REAL* queries, uint first, uint count, uint d,
                               uint steps, global const REAL* centre, Tolerance tolerance,
                               uint inner_product, global CODE* codes, global Progress* progress) {
  STRAND_TABLE(given);
  STRAND_TABLE(squares);
  STRAND_TABLE(residuals);
  const bool exists = TeamRow() < count;
  const uint length = exists ? d : 0;
  global const REAL* query = queries + (ulong)(first + TeamRow()) * length;

  REAL scale = tolerance.scale;
  const double given_square = SquaredLength(query, inner_product ? length : 0, 1, given);
  if (inner_product) {
    // A query too short to scale becomes zeros, for which every point passes.
    const double least_square = REAL_BYTES == 4 ? 0x1p-200 : 0x1p-900;
    scale = given_square > least_square ? QUERY_LENGTH / sqrt(given_square) : 0;
  }
  const EncodedRow encoded =
      EncodeRow(query, length, centre, scale, tolerance, steps, true, codes, squares, residuals);
  if (!exists || !LeadsTeam()) return;
  progress[TeamRow()].size = inner_product ? scale : sqrt(encoded.squared_length);
  progress[TeamRow()].shift = encoded.shift;
}
