// The one rule for comparing a query with a point; docs/reference/knn.md gives it in words.
// Space::MakeProgram defines REAL, the search type, and TERM.
//
// A "sum" takes in one term for each coordinate, and a smaller sum is always nearer. Neighbours are
// ordered by (sum, row). Each file of metrics/ defines one kind of term, by one of these:
//
//   ADD_DIFFERENCE(width, sum, query, difference)
//       One step of a sum that grows with the size of each difference.
//   ADD_TERM(width, sum, query, point)
//       One step of any other. Such a sum has no bound for a box.
//
// `sum` and `point` are vectors of `width`, or SCALAR. `query` has as many Coordinates or, for a
// term of differences, just one. A term may also define:
//
//   JOIN_SUMS(width, query, a, b)  The sum over the coordinates of two sums, unless it is a + b.
//   SIGNED_SUMS                    1 if a sum can be negative, which takes more steps to compare.
//   LOWER_BOUND(sum_of_gaps, d)    If rounding lets a sum fall where a difference grows.

#include "kernels/knn/metrics/elementary.h"
#include "kernels/knn/metrics/term.h"
#include "knn/difference.cl"

#if TERM == SQUARED_DIFFERENCE
#include "knn/metrics/squared_difference.cl"
#elif TERM == NEGATED_PRODUCT
#include "knn/metrics/negated_product.cl"
#elif TERM == ABSOLUTE_DIFFERENCE
#include "knn/metrics/absolute_difference.cl"
#elif TERM == LARGEST_DIFFERENCE
#include "knn/metrics/largest_difference.cl"
#elif TERM == P_NORM
#include "knn/metrics/p_norm.cl"
#elif TERM == DIFFERING_BITS
#include "knn/metrics/differing_bits.cl"
#endif

#ifndef JOIN_SUMS
#define JOIN_SUMS(width, query, a, b) ((a) + (b))
#endif
#ifndef SIGNED_SUMS
#define SIGNED_SUMS 0
#endif

#ifdef ADD_DIFFERENCE
#define ADD_TERM(width, sum, query, point) \
  ADD_DIFFERENCE(width, sum, query, DIFFERENCE(width, query, point))
// The "bound" of a box is the LOWER_BOUND of the sum of its gaps, taken in the same steps as that
// of a point. It is at most the sum of each point inside, and infinite for an empty box.
#define ADD_GAP(width, sum, query, low, high) \
  ADD_DIFFERENCE(width, sum, query, GAP(width, query, low, high))
#ifndef LOWER_BOUND
#define LOWER_BOUND(sum_of_gaps, d) (sum_of_gaps)
#endif
#endif

// Up to MAX_ONE_CHAIN coordinates form one chain of ADD_TERM from 0, in order. With more,
// coordinate j joins chain j % CHAINS, and FoldChains joins the chains.
#define CHAINS 16

// The row of a missing neighbour, whose sum is INFINITY.
#define NO_ROW 0xFFFFFFFFu

// Joins four adjacent chains into a quarter, and the four quarters into the sum. `query` is any of
// its Coordinates.
#define FOLD_FOUR(width, query, a, b, c, d) \
  JOIN_SUMS(width, query, JOIN_SUMS(width, query, a, b), JOIN_SUMS(width, query, c, d))

INLINE real FoldFour(global const Coordinate* query, real4 four) {
  return FOLD_FOUR(SCALAR, *query, four.x, four.y, four.z, four.w);
}

INLINE real FoldChains(global const Coordinate* query, real16 chains) {
  return FoldFour(query,
                  FOLD_FOUR(4, *query, chains.s048c, chains.s159d, chains.s26ae, chains.s37bf));
}

// The largest sum that a neighbour of `query` may have; see SearchTask.
INLINE real LimitOf(double limit, global const real* limits, uint query) {
  return limits ? limits[query] : (real)limit;
}
