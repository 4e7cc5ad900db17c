// How a kernel sees one value of a query, and how far that is from a point or a box along its axis.
//
//   Coordinate                          The value, with whatever else its term needs.
//   ROUNDED(query)                      Its nearest value in the search type.
//   DIFFERENCE(width, query, point)     From a point, in the search type and with either sign.
//   GAP(width, query, low, high)        From a side of a box. It is no larger in size than the
//                                       DIFFERENCE from any place on the side, and is infinite if
//                                       the box is empty.
//   FAR_GAP(width, query, low, high)    No smaller than the size of any such DIFFERENCE.
//
// RESIDUALS says that some values are ones that the search type cannot hold.

typedef REAL real;
typedef CONCAT(REAL, 2) real2;
typedef CONCAT(REAL, 4) real4;
typedef CONCAT(REAL, 8) real8;
typedef CONCAT(REAL, 16) real16;

// A `width` is that of a vector, or SCALAR.
#define SCALAR
#define TO_REALS(width, values) CONCAT(convert_, CONCAT(REAL, width))(values)

#if HAS_PARAMETERS
// A metric's parameters, the periodic box and p, are never compiled in, since clients could then
// force any number of builds. Instead each value of a query carries those of its axis, so they
// reach every kernel that reads queries. add_parameters.cl makes these Coordinates.
#if RESIDUALS
#define WIDE double
#else
#define WIDE REAL
#endif
#define COORDINATES_OF(width)                                           \
  struct {                                                              \
    CONCAT(WIDE, width) value;                                          \
    /* Half the length of a periodic axis; infinite for an open one. */ \
    CONCAT(WIDE, width) half_box;                                       \
    double p;                                                           \
  }
typedef COORDINATES_OF(SCALAR) Coordinate;
#define ROUNDED(coordinate) ((real)(coordinate).value)
#define DIRECT_DIFFERENCE(width, query, point) \
  TO_REALS(width, (query).value - CONCAT(convert_, CONCAT(WIDE, width))(point))
#elif RESIDUALS
// A pair: the nearest value that the search type can hold, and the exact remainder.
typedef double2 Coordinate;
#define ROUNDED(coordinate) ((real)(coordinate).even)
#define DIRECT_DIFFERENCE(width, query, point) \
  TO_REALS(width, ((query).even - CONCAT(convert_double, width)(point)) + (query).odd)
#else
typedef real Coordinate;
#define ROUNDED(coordinate) (coordinate)
#define DIRECT_DIFFERENCE(width, query, point) ((query) - (point))
#endif

// No point can be nearer to a query than its rounded value is, so the nearest place on a side is
// found from that.
#define DIRECT_GAP(width, query, low, high) \
  DIRECT_DIFFERENCE(width, query, min(max((low), (CONCAT(REAL, width))ROUNDED(query)), (high)))

#define DIRECT_FAR_GAP(width, query, low, high) \
  max(fabs(DIRECT_DIFFERENCE(width, query, low)), fabs(DIRECT_DIFFERENCE(width, query, high)))

#if PERIODIC
// Values have been wrapped to a size of at most `half_box`. The way round goes from the query to
// the nearer face of the periodic box, and on from a face to a point of this `size`. It is never
// the shorter way between values of one sign.
#define SPREAD(width, values) TO_REALS(width, (CONCAT(WIDE, width))(values))
#define WAY_ROUND(width, query, size)                      \
  (SPREAD(width, (query).half_box - fabs((query).value)) + \
   (SPREAD(width, (query).half_box) - (size)))
#define DIFFERENCE(width, query, point) \
  min(fabs(DIRECT_DIFFERENCE(width, query, point)), WAY_ROUND(width, query, fabs(point)))
#define GAP(width, query, low, high) \
  min(fabs(DIRECT_GAP(width, query, low, high)), WAY_ROUND(width, query, max(-(low), (high))))
#define FAR_GAP(width, query, low, high)       \
  min(DIRECT_FAR_GAP(width, query, low, high), \
      WAY_ROUND(width, query, max(max((low), -(high)), (real)0)))
#else
#define FAR_GAP DIRECT_FAR_GAP
#define DIFFERENCE DIRECT_DIFFERENCE
#define GAP DIRECT_GAP
#endif
