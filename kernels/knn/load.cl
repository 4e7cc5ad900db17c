// Loads from dense rows into the search type, REAL. Points are stored as POINT, whose values it
// holds exactly; Rows::MakeProgram defines both.

#include "knn/distance.cl"

typedef POINT Point;

// PoCL's vload16 loads in small pieces.
#define LOAD_UNALIGNED(type, width, first)                                        \
  ({                                                                              \
    typedef CONCAT(type, width) __attribute__((aligned(sizeof(type)))) Unaligned; \
    *(global const Unaligned*)(first);                                            \
  })

INLINE real LoadReal(global const real* row, size_t j) { return row[j]; }
INLINE real4 LoadAlignedReals(global const real* first) { return *(global const real4*)first; }
INLINE real16 LoadSixteenReals(global const real* first) { return LOAD_UNALIGNED(REAL, 16, first); }

#if POINT_IS_HALF
INLINE real LoadPoint(global const Point* row, size_t j) {
  return vload_half(j, (global const half*)row);
}
INLINE real4 LoadAlignedPoints(global const Point* first) {
  return vloada_half4(0, (global const half*)first);
}
INLINE real16 LoadSixteenPoints(global const Point* first) {
  return vload_half16(0, (global const half*)first);
}
#else
INLINE real LoadPoint(global const Point* row, size_t j) { return row[j]; }
INLINE real4 LoadAlignedPoints(global const Point* first) {
  return TO_REALS(4, *(global const CONCAT(POINT, 4)*)first);
}
INLINE real16 LoadSixteenPoints(global const Point* first) {
  return TO_REALS(16, LOAD_UNALIGNED(POINT, 16, first));
}
#endif

#define POINTS_ARE_REALS (POINT_IS_FLOAT && POINT_BYTES == REAL_BYTES)

// Defines two loads of coordinates j to j + 3, where 4 divides j. `aligned` says whether it also
// divides the length of a row. The second gives zeros past the end of a row of `d`, and always
// loads something: behind a branch, a load could not overlap others.
#define DEFINE_LOADS_OF_FOUR(Name, Stored)                                                     \
  INLINE real4 LoadFour##Name##s(global const Stored* row, uint j, bool aligned) {             \
    row += j;                                                                                  \
    return aligned ? LoadAligned##Name##s(row)                                                 \
                   : (real4)(Load##Name(row, 0), Load##Name(row, 1), Load##Name(row, 2),       \
                             Load##Name(row, 3));                                              \
  }                                                                                            \
  INLINE real4 LoadUpToFour##Name##s(global const Stored* row, uint j, uint d, bool aligned) { \
    const uint4 wanted = j + (uint4)(0, 1, 2, 3);                                              \
    const uint4 at = wanted < d ? wanted : 0;                                                  \
    if (aligned) {                                                                             \
      const real4 four = LoadAligned##Name##s(row + at.x);                                     \
      return j < d ? four : 0;                                                                 \
    }                                                                                          \
    const real4 four = (real4)(Load##Name(row, at.x), Load##Name(row, at.y),                   \
                               Load##Name(row, at.z), Load##Name(row, at.w));                  \
    return (real4)(j < d ? four.x : 0, j + 1 < d ? four.y : 0, j + 2 < d ? four.z : 0,         \
                   j + 3 < d ? four.w : 0);                                                    \
  }

DEFINE_LOADS_OF_FOUR(Real, real)
DEFINE_LOADS_OF_FOUR(Point, Point)

// Coordinates j to j + 3 of a query, where 4 divides j. If `near_end`, those from `d` on are zeros.
#if HAS_PARAMETERS
typedef COORDINATES_OF(4) FourCoordinates;

INLINE FourCoordinates LoadFourCoordinates(global const Coordinate* query, uint j, uint d,
                                           bool aligned, bool near_end) {
#define AT(i, field) (!near_end || j + i < d ? query[j + i].field : 0)
#define FOUR(field) (CONCAT(WIDE, 4))(AT(0, field), AT(1, field), AT(2, field), AT(3, field))
  return (FourCoordinates){FOUR(value), FOUR(half_box), query->p};
#undef FOUR
#undef AT
}
#elif RESIDUALS
typedef double8 FourCoordinates;

INLINE FourCoordinates LoadFourCoordinates(global const Coordinate* query, uint j, uint d,
                                           bool aligned, bool near_end) {
#define AT(i) (!near_end || j + i < d ? query[j + i] : (Coordinate)0)
  return (FourCoordinates)(AT(0), AT(1), AT(2), AT(3));
#undef AT
}
#else
typedef real4 FourCoordinates;

INLINE FourCoordinates LoadFourCoordinates(global const Coordinate* query, uint j, uint d,
                                           bool aligned, bool near_end) {
  return near_end ? LoadUpToFourReals(query, j, d, aligned) : LoadFourReals(query, j, aligned);
}
#endif
