// What the filter and the selection share. Each query of a pass has a Progress and a list of the
// positions that passed its threshold; the lists form a [queries, capacity] array.

typedef struct {
  // No point with a larger sum is kept. -INFINITY once the query's list has overflowed.
  double bound;
  // For distances, the length of the encoded query; for inner products, what it was scaled by.
  double size;
  // How far encoding moved the query, beside its relative rounding.
  double shift;
  // Every point within `bound` scores at least this: the bits of a float, or an int.
  uint threshold;
  // Positions offered to the list. It has overflowed if they exceed its capacity.
  uint listed;
} Progress;

// Thresholds that no score reaches, and the integer one that all do.
#define CLOSED_FLOAT FLT_MAX
#define CLOSED_INTEGER (1 << 30)
#define OPEN_INTEGER (-(1 << 30))
