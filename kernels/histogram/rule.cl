// Which slot a value falls in. A histogram's slots are its bins, then below, above and NaN.
//
// T is the element type, and Stored the unsigned integer with the same bits.

#include "kernels/histogram/rule.h"

#if T_BYTES == 8
typedef ulong Stored;
#elif T_BYTES == 4
typedef uint Stored;
#elif T_BYTES == 2
typedef ushort Stored;
#else
typedef uchar Stored;
#endif

#define WIDE_INTEGERS (T_BYTES == 8 && !T_IS_FLOAT)

// Values and edges are compared in this type, which holds every value of T.
#if WIDE_INTEGERS
typedef T Comparable;
#define LEAST_IN_BINS(rule) ((T)(rule)->least)
#define GREATEST_IN_BINS(rule) ((T)(rule)->greatest)
#elif T_BYTES <= 2 || (T_IS_FLOAT && T_BYTES == 4)
typedef float Comparable;
#define LEAST_IN_BINS(rule) (rule)->float_low
#define GREATEST_IN_BINS(rule) (rule)->float_high
#else
typedef double Comparable;
#define LEAST_IN_BINS(rule) (rule)->low
#define GREATEST_IN_BINS(rule) (rule)->high
#endif

// A loop over a batch of elements: a few in registers on a GPU, a block to vectorise on a CPU.
#if GPU_SHAPE
#define FOR_EACH(i, count) _Pragma("unroll") for (uint i = 0; i < (count); ++i)
#elif defined(LOOP_LANES)
#define FOR_EACH(i, count) IN_VECTORS_OF(LOOP_LANES) for (uint i = 0; i < (count); ++i)
#else
#define FOR_EACH(i, count) for (uint i = 0; i < (count); ++i)
#endif

// Adding this to a small double rounds it to an integer, which lands in the sum's low word.
#define ROUNDER 0x1.8p52

INLINE Comparable ComparableOf(Stored stored) {
#if T_IS_HALF
  return vload_half(0, (const half*)&stored);
#else
  return (Comparable)CONCAT(as_, T)(stored);
#endif
}

INLINE bool IsLess(long value, long bound) {
  return T_BYTES <= 2 ? (int)value < (int)bound : value < bound;
}

INLINE uint IntegerSlot(const Rule* rule, long value) {
  // The 96-bit product of the distance and the fraction, of which the top 32 bits are wanted.
  const ulong distance = (uint)value - rule->offset;
  const ulong carry = distance * (uint)rule->fraction >> 32;
  const uint part = (distance * (uint)(rule->fraction >> 32) + carry) >> 32;
  uint slot = (uint)distance * rule->whole + part;
  if (!IsLess(value, rule->end)) slot = rule->bins + kAbove;
  if (IsLess(value, rule->begin)) slot = rule->bins + kBelow;
  return slot;
}

// For low <= x <= high, the number of the last edge that is not above x. Arithmetic finds the
// nearest edge, and comparing with that edge decides.
INLINE uint UniformEdgeAtOrBelow(const Rule* rule, double x) {
  const double rounded = fma(x - rule->low, rule->scale, ROUNDER);
  const double edge = (rounded - ROUNDER) * rule->step + rule->low;
  return (uint)as_ulong(rounded) - (x < edge ? 1 : 0);
}

// The same for 64-bit integers, where the answer is distance * bins / range, rounded down. Its
// estimate is off by far less than a quarter. If that is close to an integer, the exact difference
// from that integer, times the range, is below 2^63 in magnitude, so its sign survives wrapping.
INLINE uint UniformIntegerEdgeAtOrBelow(const Rule* rule, ulong value) {
  const ulong distance = value - rule->least;
  const double estimate = (double)distance * rule->scale;
  const double rounded = estimate + ROUNDER;
  const uint nearest = (uint)as_ulong(rounded);
  const double beyond = estimate - (rounded - ROUNDER);
  const long difference = as_long(distance * rule->bins - nearest * (rule->greatest - rule->least));
  return nearest - ((fabs(beyond) > 0.25 ? beyond < 0 : difference < 0) ? 1 : 0);
}

// The same for any edges, by descending their search tree. The searches advance together, so that
// their loads overlap.
INLINE void TreeEdgesAtOrBelow(const Rule* rule, global const Comparable* tree,
                               const Stored* values, uint count, uint* found) {
  FOR_EACH(i, count) found[i] = 1;
  uint first_of_level = 1;
#pragma unroll 1
  for (; first_of_level < rule->bins; first_of_level *= 2) {
    FOR_EACH(i, count)
    found[i] = 2 * found[i] + (tree[found[i]] <= ComparableOf(values[i]) ? 1 : 0);
  }
  FOR_EACH(i, count) found[i] -= first_of_level;
}

INLINE uint SlotAmongEdges(const Rule* rule, Comparable x, uint edge_at_or_below) {
  uint slot = min(edge_at_or_below, rule->last_bin);
  if (x < LEAST_IN_BINS(rule)) slot = rule->slot_under;
  if (x > GREATEST_IN_BINS(rule)) slot = rule->slot_over;
  if (T_IS_FLOAT && x != x) slot = rule->bins + kNan;
  return slot;
}

// `kind` is rule->kind; as a constant, it lets the compiler drop the other rules.
INLINE void FindSlots(uint kind, const Rule* rule, global const Comparable* tree,
                      const Stored* values, uint count, uint* slots) {
  if (kind == kIntegerRule && !T_IS_FLOAT && T_BYTES <= 4) {
    FOR_EACH(i, count) slots[i] = IntegerSlot(rule, CONCAT(as_, T)(values[i]));
  } else if (kind == kUniformRule) {
    FOR_EACH(i, count) {
      const Comparable x = ComparableOf(values[i]);
      slots[i] = SlotAmongEdges(rule, x, UniformEdgeAtOrBelow(rule, x));
    }
  } else if (kind == kUniformIntegerRule && WIDE_INTEGERS) {
    FOR_EACH(i, count) {
      slots[i] = SlotAmongEdges(rule, ComparableOf(values[i]),
                                UniformIntegerEdgeAtOrBelow(rule, values[i]));
    }
  } else {
    TreeEdgesAtOrBelow(rule, tree, values, count, slots);
    FOR_EACH(i, count) slots[i] = SlotAmongEdges(rule, ComparableOf(values[i]), slots[i]);
  }
}
