// Turns coordinates into a screen's codes, eight at a time: centred, scaled, brought into range,
// and rounded to CODE.

#include "kernels/knn/brute_force/screen/tolerance.h"
#include "knn/brute_force/screen/layout.cl"
#include "knn/load.cl"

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

typedef union {
  CONCAT(CODE, 8) codes;
  uint words[8 / CODES_IN_WORD];
} EightCodes;

INLINE EightCodes Packed(float8 codes) {
  EightCodes packed;
#if CODE_IS_HALF
  // The codes are float16 values already, so only the exponent's bias changes, from 127 to 15.
  const uint8 size = max(as_uint8(fabs(codes)) >> 13, (uint8)(112 << 10)) - (112 << 10);
  packed.codes = convert_ushort8((as_uint8(codes) >> 16 & 0x8000) | size);
#elif CODE_IS_FLOAT
  packed.codes = codes;
#else
  packed.codes = CONCAT(CONCAT(convert_, CODE), 8)(convert_int8(codes));
#endif
  return packed;
}

INLINE double SumOfSquares(float8 values) {
  const double4 low = convert_double4(values.lo), high = convert_double4(values.hi);
  const double4 four = low * low + high * high;
  return (four.x + four.y) + (four.z + four.w);
}

// Sums of squares over the coordinates that have been encoded.
typedef struct {
  double of_codes;
  // Of how far the codes are from what they stand for.
  double of_errors;
} Squares;

// Adds to `squares`.
INLINE EightCodes Encode(real8 centred, REAL scale, Tolerance t, Squares* squares) {
  const float8 scaled = convert_float8(centred * scale);
  const float8 clamped = Clamped(scaled, t.widest);
  const float8 fitted = CODE_IS_FLOAT ? clamped : Folded(clamped, t.largest);
  const float8 codes = NearestCodes(fitted);
  squares->of_codes += SumOfSquares(codes);
  // Clamping and folding only shorten a distance, but they change a product.
  squares->of_errors += SumOfSquares(OF_PRODUCTS ? fabs(codes - scaled) + 0x1p-22f * fabs(scaled)
                                                 : fabs(codes - fitted) + 0x1p-22f * fabs(clamped));
  return Packed(codes);
}

// The shift of a row, from the `of_errors` of all its coordinates.
INLINE double ShiftOf(double squared_errors) { return 1.001 * sqrt(squared_errors) + 0x1p-100; }
