// Which slot a value falls in. A histogram's slots are its bins, then below, above and NaN.
//
// T is the element type, and Stored the unsigned integer with the same bits.

#if T_BYTES == 8
typedef ulong Stored;
#elif T_BYTES == 4
typedef uint Stored;
#elif T_BYTES == 2
typedef ushort Stored;
#else
typedef uchar Stored;
#endif

// A loop over a batch of elements: a few in registers on a GPU, a block to vectorise on a CPU.
#if GPU_SHAPE
#define FOR_EACH(i, count) _Pragma("unroll") for (uint i = 0; i < (count); ++i)
#else
#define FOR_EACH(i, count) for (uint i = 0; i < (count); ++i)
#endif

enum { kBelow, kAbove, kNan, kUncountedSlots };

// The twins of these two are in server/ops/histogram/binning.h, which explains the fields.
enum { kIntegerRule, kUniformRule, kTreeRule };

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

INLINE double RealOf(Stored stored) {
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

// For low <= x <= high, the number of the last edge that is not above x. Arithmetic finds the
// nearest edge, and comparing with that edge decides.
INLINE uint UniformEdgeAtOrBelow(const Rule* rule, double x) {
  const double rounded = fma(x - rule->low, rule->scale, ROUNDER);
  const double edge = (rounded - ROUNDER) * rule->step + rule->low;
  return (uint)as_ulong(rounded) - (x < edge ? 1 : 0);
}

// The same for any edges, by descending their search tree. The searches advance together, so that
// their loads overlap.
INLINE void TreeEdgesAtOrBelow(const Rule* rule, global const double* tree, const Stored* values,
                               uint count, uint* found) {
  FOR_EACH(i, count) found[i] = 1;
  uint first_of_level = 1;
#pragma unroll 1
  for (; first_of_level < rule->bins; first_of_level *= 2) {
    FOR_EACH(i, count) found[i] = 2 * found[i] + (tree[found[i]] <= RealOf(values[i]) ? 1 : 0);
  }
  FOR_EACH(i, count) found[i] -= first_of_level;
}

INLINE uint RealSlot(const Rule* rule, double x, uint edge_at_or_below) {
  uint slot = min(edge_at_or_below, rule->bins - 1);
  if (x < rule->low) slot = rule->bins + kBelow;
  if (x > rule->high) slot = rule->bins + kAbove;
  if (T_IS_FLOAT && x != x) slot = rule->bins + kNan;
  return slot;
}

// `kind` is rule->kind; as a constant, it lets the compiler drop the other rules.
INLINE void FindSlots(uint kind, const Rule* rule, global const double* tree, const Stored* values,
                      uint count, uint* slots) {
  if (kind == kIntegerRule && !T_IS_FLOAT && T_BYTES <= 4) {
    FOR_EACH(i, count) slots[i] = IntegerSlot(rule, CONCAT(as_, T)(values[i]));
  } else if (kind == kUniformRule) {
    FOR_EACH(i, count) {
      const double x = RealOf(values[i]);
      slots[i] = RealSlot(rule, x, UniformEdgeAtOrBelow(rule, x));
    }
  } else {
    TreeEdgesAtOrBelow(rule, tree, values, count, slots);
    FOR_EACH(i, count) slots[i] = RealSlot(rule, RealOf(values[i]), slots[i]);
  }
}
