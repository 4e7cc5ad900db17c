// The one rule for comparing a query with a point; docs/knn.md gives it in words.
// Space::MakeProgram defines REAL, the search type, and TERM.
//
// A "sum" adds up one term for each coordinate, and a smaller sum is always nearer. Neighbours are
// ordered by (sum, row). Each file of metrics/ defines one kind of term:
//
//   ADD_TERM(width, sum, query, point)  One step of a sum. `sum` and `point` are vectors of
//                                       `width`, or SCALAR; `query` has as many Coordinates or, for
//                                       a term of differences, just one.
//   SIGNED_SUMS                         Whether a sum can be negative.

#include "kernels/knn/metrics/term.h"

typedef REAL real;
typedef CONCAT(REAL, 2) real2;
typedef CONCAT(REAL, 4) real4;
typedef CONCAT(REAL, 8) real8;
typedef CONCAT(REAL, 16) real16;

#define SCALAR
#define TO_REALS(width, values) CONCAT(convert_, CONCAT(REAL, width))(values)

// A Coordinate is one value of a query. With RESIDUALS, some are values that the search type cannot
// hold, and each is a pair: the nearest value that it can hold, and the exact remainder.
#if RESIDUALS
typedef double2 Coordinate;
#define ROUNDED(coordinate) ((real)(coordinate).even)
#define DIFFERENCE(width, query, point) \
  TO_REALS(width, ((query).even - CONCAT(convert_double, width)(point)) + (query).odd)
#else
typedef real Coordinate;
#define ROUNDED(coordinate) (coordinate)
#define DIFFERENCE(width, query, point) ((query) - (point))
#endif

#if TERM == SQUARED_DIFFERENCE
#include "knn/metrics/squared_difference.cl"
#elif TERM == NEGATED_PRODUCT
#include "knn/metrics/negated_product.cl"
#endif

// Up to MAX_ONE_CHAIN coordinates form one chain of ADD_TERM from 0, in order. With more,
// coordinate j joins chain j % CHAINS, and FoldChains adds the chains.
#define CHAINS 16

// The row of a missing neighbour, whose sum is INFINITY.
#define NO_ROW 0xFFFFFFFFu

// Adds four adjacent chains into a quarter, and the four quarters into the sum.
#define FOLD_FOUR(a, b, c, d) (((a) + (b)) + ((c) + (d)))

INLINE real FoldFour(real4 four) { return FOLD_FOUR(four.x, four.y, four.z, four.w); }

INLINE real FoldChains(real16 chains) {
  return FoldFour(FOLD_FOUR(chains.s048c, chains.s159d, chains.s26ae, chains.s37bf));
}

// The largest sum that a neighbour of `query` may have; see SearchTask.
INLINE real LimitOf(double limit, global const real* limits, uint query) {
  return limits ? limits[query] : (real)limit;
}
