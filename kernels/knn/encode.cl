// Makes the filter's copy of prepared rows: centred, scaled, clamped, and rounded to float16 (with
// HALVES) or float32. A team takes a row. Rows and coordinates past the end become zeros.

#include "knn/candidates.cl"
#include "knn/error_bound.cl"
#include "knn/filter_layout.cl"
#include "knn/shuffle.cl"
#include "knn/teams.cl"

// Sizes are clamped to LARGEST and flushed to zero below SMALLEST, as ToleranceOf assumes.
#if HALVES
typedef half Encoded;
#define LARGEST 65504.0f
#define SMALLEST 0x1p-14f
#else
typedef float Encoded;
#define LARGEST 0x1p40f
#define SMALLEST 0x1p-40f
#endif

// Returns the value as stored.
INLINE float Store(REAL scaled, global Encoded* encoded, ulong index) {
  const float clamped = clamp((float)scaled, -LARGEST, LARGEST);
  float value = fabs(clamped) < SMALLEST ? 0 : clamped;
#if HALVES
  value = as_float((as_uint(value) + 0x1000) & ~0x1FFFu);
  vstore_half(value, index, encoded);
#else
  encoded[index] = value;
#endif
  return value;
}

// Encodes the first `d` values of `row` as the team's row, and returns its squared length.
INLINE double EncodeRow(global const REAL* row, uint d, global const REAL* centre, REAL scale,
                        uint steps, bool is_query, global Encoded* encoded, local double* table) {
  FOR_EACH_STRAND(strand) {
    double sum = 0;
    for (uint j = strand; j < steps * STEP_COORDINATES; j += STRANDS) {
      const REAL scaled = j < d ? (row[j] - centre[j]) * scale : 0;
      const double value = Store(scaled, encoded, EncodedIndex(TeamRow(), j, steps, is_query));
      sum = fma(value, value, sum);
    }
    table[strand] = sum;
  }
  return SumOfStrands(table);
}

TEAM_KERNEL void EncodePoints(global const REAL* points, uint count, uint d, uint steps,
                              global const REAL* centre, Tolerance tolerance, uint inner_product,
                              global Encoded* encoded, global float* offsets) {
  STRAND_TABLE(table);
  const uint position = TeamRow();
  const bool exists = position < count;
  global const REAL* point = points + (exists ? (ulong)ShuffledRow(position, count) * d : 0);
  const double squared_length =
      EncodeRow(point, exists ? d : 0, centre, tolerance.scale, steps, false, encoded, table);
  if (!LeadsTeam()) return;
  if (!exists) {
    offsets[position] = -INFINITY;
  } else if (!inner_product) {
    offsets[position] = DistanceOffset(squared_length);
  } else {
    // Clamping spoils a product, so a point that may have been clamped always passes.
    const bool in_range = squared_length < (double)LARGEST * LARGEST;
    offsets[position] = in_range ? ProductOffset(tolerance, squared_length) : INFINITY;
  }
}

TEAM_KERNEL void EncodeQueries(global const REAL* queries, uint first, uint count, uint d,
                               uint steps, global const REAL* centre, Tolerance tolerance,
                               uint inner_product, global Encoded* encoded,
                               global Progress* progress) {
  STRAND_TABLE(given);
  STRAND_TABLE(table);
  const bool exists = TeamRow() < count;
  const uint length = exists ? d : 0;
  global const REAL* query = queries + (ulong)(first + TeamRow()) * length;

  REAL scale = tolerance.scale;
  const double given_length = sqrt(SquaredLength(query, inner_product ? length : 0, 1, given));
  if (inner_product) {
    // A query too short to scale becomes zeros, for which every point passes.
    const double shortest = REAL_BYTES == 4 ? 0x1p-100 : 0x1p-450;
    scale = given_length > shortest ? QUERY_LENGTH / given_length : 0;
  }
  const double squared_length =
      EncodeRow(query, length, centre, scale, steps, true, encoded, table);
  if (exists && LeadsTeam())
    progress[TeamRow()].size = inner_product ? scale : sqrt(squared_length);
}
