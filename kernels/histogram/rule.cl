// Which slot a value falls in. A histogram's slots are its bins, then below, above and NaN.
//
// T is the element type. Elements travel as Bits: their bytes, zero-extended.

#if T_BYTES == 8
typedef ulong Stored;
typedef ulong Bits;
#elif T_BYTES == 4
typedef uint Stored;
typedef uint Bits;
#elif T_BYTES == 2
typedef ushort Stored;
typedef uint Bits;
#else
typedef uchar Stored;
typedef uint Bits;
#endif

enum { kBelow, kAbove, kNan, kUncountedSlots };

// The twins of these two are in server/ops/histogram/binning.h, which explains the fields.
enum { kIntegerRule, kUniformRule, kTableRule };

typedef struct {
  uint kind;
  uint bins;
  long offset;
  long range;
  ulong whole;
  ulong fraction;
  double low;
  double high;
  double step;
  double scale;
} Rule;

// Adding this to a small double rounds it to an integer, which lands in the sum's low word.
#define ROUNDER 0x1.8p52

INLINE double RealOf(Bits bits) {
  const Stored stored = (Stored)bits;
#if T_IS_HALF
  return vload_half(0, (const half*)&stored);
#else
  return (double)CONCAT(as_, T)(stored);
#endif
}

INLINE uint IntegerSlot(const Rule* rule, long value) {
  const long distance = value - rule->offset;
  // The 96-bit product of the distance and the fraction, of which the top 32 bits are wanted.
  const ulong narrow = (uint)distance;
  const ulong carry = narrow * (uint)rule->fraction >> 32;
  const uint part = (narrow * (uint)(rule->fraction >> 32) + carry) >> 32;
  const uint bin = (uint)distance * (uint)rule->whole + part;
  const uint outside = rule->bins + (distance < 0 ? kBelow : kAbove);
  return (ulong)distance < (ulong)rule->range ? bin : outside;
}

// For low <= x <= high, these two give the number of the last edge that is not above x.

// Arithmetic finds the nearest edge, and comparing with that edge decides.
INLINE uint UniformEdgeAtOrBelow(const Rule* rule, double x) {
  const double rounded = (x - rule->low) * rule->scale + ROUNDER;
  const double edge = (rounded - ROUNDER) * rule->step + rule->low;
  return (uint)as_ulong(rounded) - (x < edge ? 1 : 0);
}

// Every x takes the same number of steps, so that neighbouring work-items stay together.
INLINE uint TableEdgeAtOrBelow(const Rule* rule, global const double* edges, double x) {
  uint first = 0;
  for (uint left = rule->bins; left > 1; left -= left / 2) {
    const uint middle = first + left / 2;
    first = edges[middle] <= x ? middle : first;
  }
  return first;
}

// `kind` is rule->kind; as a constant, it lets the compiler drop the other rules.
INLINE uint SlotOf(uint kind, const Rule* rule, global const double* edges, Bits bits) {
#if !T_IS_FLOAT && T_BYTES <= 4
  if (kind == kIntegerRule) return IntegerSlot(rule, CONCAT(as_, T)((Stored)bits));
#endif
  const double x = RealOf(bits);
  const uint edge =
      kind == kUniformRule ? UniformEdgeAtOrBelow(rule, x) : TableEdgeAtOrBelow(rule, edges, x);
  const uint bin = edge < rule->bins ? edge : rule->bins - 1;
  const bool from_low = x >= rule->low;
  const bool to_high = x <= rule->high;
  const uint outside = rule->bins + (from_low ? kAbove : to_high ? kBelow : kNan);
  return from_low && to_high ? bin : outside;
}
