// How elements of type T become a running total of type TOTAL, and that an output of type OUT.
//
// To find the least or the greatest of floats, the host names the signed integer of their size as
// T and OUT, and defines INFINITY_BITS.

#include "kernels/reduce/pass.h"

#define SUM 0
#define LEAST 1
#define GREATEST 2

// Only a sum of floats depends on the order of its terms.
#define ORDER_MATTERS TOTAL_IS_FLOAT

#define LOWEST_T (T_IS_SIGNED ? (T)(1UL << (8 * T_BYTES - 1)) : (T)0)
#define HIGHEST_T ((T)~LOWEST_T)

#ifdef INFINITY_BITS
// Turns the bits of floats into integers that are in the same order, and back. -0 comes before 0.
INLINE T FlipNegative(T bits) { return bits ^ ((bits >> (8 * T_BYTES - 1)) & HIGHEST_T); }
#endif

// The total of no elements.
INLINE TOTAL EmptyTotal() {
#if REDUCTION == SUM
  return 0;
#elif defined(INFINITY_BITS)
  return REDUCTION == LEAST ? (T)INFINITY_BITS : (T)~INFINITY_BITS;
#else
  return REDUCTION == LEAST ? HIGHEST_T : LOWEST_T;
#endif
}

INLINE TOTAL TotalOf(T element) {
#ifdef INFINITY_BITS
  // A NaN becomes the integer that beats all others, which stands for a NaN too.
  if ((T)(element & HIGHEST_T) > (T)INFINITY_BITS) return REDUCTION == LEAST ? LOWEST_T : HIGHEST_T;
  return FlipNegative(element);
#elif T_IS_HALF
  return vload_half(0, (const half*)&element);
#else
  return element;
#endif
}

INLINE TOTAL Combine(TOTAL a, TOTAL b) {
#if REDUCTION == SUM && TOTAL_BYTES == 8 && !TOTAL_IS_FLOAT
  // Only unsigned integers may wrap.
  return (ulong)a + (ulong)b;
#else
  return REDUCTION == SUM ? a + b : (REDUCTION == LEAST ? b < a : b > a) ? b : a;
#endif
}

INLINE OUT OutputOf(TOTAL total, const Pass* pass) {
#ifdef INFINITY_BITS
  return FlipNegative(total);
#elif OUT_IS_FLOAT
  return pass->divisor == 1 ? (double)total : (double)total / pass->divisor;
#else
  return total;
#endif
}

// Combines the first `count` totals, a power of two, in neighbouring pairs. Each level of that tree
// follows the one before it, so `totals` has room for twice as many.
INLINE TOTAL Fold(TOTAL* totals, int count) {
#pragma unroll
  for (int i = 0; i < count - 1; ++i) totals[count + i] = Combine(totals[2 * i], totals[2 * i + 1]);
  return totals[2 * count - 2];
}

// Positions in the input.
typedef struct {
  ulong begin;
  ulong end;
} Segment;

INLINE Segment SegmentOf(const Pass* pass, ulong number) {
  const ulong slab = pass->segments_per_slab == 1 ? number : number / pass->segments_per_slab;
  const ulong size = pass->rows * pass->width;
  const ulong begin = slab * pass->length + (number - slab * pass->segments_per_slab) * size;
  return (Segment){begin, min(begin + size, (slab + 1) * pass->length)};
}
