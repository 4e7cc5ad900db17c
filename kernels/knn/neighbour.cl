// A (sum, row) as one value, so that lists of neighbours are cheap to compare and to move.

#include "knn/distance.cl"

#ifndef SIGNED_NEIGHBOURS
#define SIGNED_NEIGHBOURS SIGNED_SUMS
#endif

// Lists of them are in local memory, unless GLOBAL_LIST is 1.
#if GLOBAL_LIST
#define LIST_SPACE global
#define LIST_FENCE CLK_GLOBAL_MEM_FENCE
#else
#define LIST_SPACE local
#define LIST_FENCE CLK_LOCAL_MEM_FENCE
#endif

#if REAL_BYTES == 4
typedef ulong Neighbour;

// Turns a sum's bits into a number in the order of the sums, and back.
INLINE int FlipIfNegative(int bits) {
  return SIGNED_NEIGHBOURS && bits < 0 ? bits ^ INT_MAX : bits;
}

INLINE Neighbour MakeNeighbour(real sum, uint row) {
  // Adding 0 turns -0 into 0, so that the two compare as equal.
  return upsample((uint)FlipIfNegative(as_int(SIGNED_NEIGHBOURS ? sum + 0 : sum)), row);
}
INLINE real SumOf(Neighbour neighbour) { return as_float(FlipIfNegative(neighbour >> 32)); }
INLINE uint RowOf(Neighbour neighbour) { return (uint)neighbour; }
INLINE bool Precedes(Neighbour a, Neighbour b) { return (long)a < (long)b; }
INLINE Neighbour Choose(bool first, Neighbour a, Neighbour b) { return first ? a : b; }
#else
typedef struct __attribute__((aligned(16))) {
  long order;
  ulong row;
} Neighbour;

INLINE long FlipIfNegative(long bits) {
  return SIGNED_NEIGHBOURS && bits < 0 ? bits ^ LONG_MAX : bits;
}

INLINE Neighbour MakeNeighbour(real sum, uint row) {
  return (Neighbour){FlipIfNegative(as_long(SIGNED_NEIGHBOURS ? sum + 0 : sum)), row};
}
INLINE real SumOf(Neighbour neighbour) { return as_double(FlipIfNegative(neighbour.order)); }
INLINE uint RowOf(Neighbour neighbour) { return (uint)neighbour.row; }
INLINE bool Precedes(Neighbour a, Neighbour b) { return a.order < b.order + (a.row < b.row); }
INLINE Neighbour Choose(bool first, Neighbour a, Neighbour b) {
  return (Neighbour){first ? a.order : b.order, first ? a.row : b.row};
}
#endif

INLINE Neighbour Earlier(Neighbour a, Neighbour b) { return Choose(Precedes(a, b), a, b); }
INLINE Neighbour Later(Neighbour a, Neighbour b) { return Choose(Precedes(a, b), b, a); }

// The sum to write to the results. A place that no point has filled holds the query's limit, which
// becomes INFINITY.
INLINE real ReportedSum(Neighbour neighbour) {
  return RowOf(neighbour) == NO_ROW ? INFINITY : SumOf(neighbour);
}
