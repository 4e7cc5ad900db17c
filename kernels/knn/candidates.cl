// What the filter and the selection share. Each query of a pass has a Progress and a list of the
// positions that passed its threshold; the lists form a [queries, capacity] array.

typedef struct {
  // No point with a larger sum is kept. -INFINITY once the query's list has overflowed.
  double bound;
  // For distances, the length of the encoded query; for inner products, what it was scaled by.
  double size;
  // Every point within `bound` scores at least this.
  float threshold;
  // Positions offered to the list. It has overflowed if they exceed its capacity.
  uint listed;
  // A query's counter gets a memory sector to itself.
  uint padding[2];
} Progress;

// One launch of a filter: `queries` against the positions from `begin` to `end`.
typedef struct {
  uint queries;
  // Work is shared out in units of one group of queries by one slice of positions.
  uint query_groups;
  uint slice;
  uint begin;
  uint end;
  // Steps in a row's product: coordinates, or fragments of 16.
  uint steps;
  uint capacity;
} Sweep;

// Encoded queries are padded with rows for which nothing should pass.
INLINE float ThresholdOf(Sweep sweep, global const Progress* progress, uint query) {
  return query < sweep.queries ? progress[query].threshold : FLT_MAX;
}

INLINE void AddCandidate(Sweep sweep, global Progress* progress, global uint* lists, uint query,
                         uint position) {
  if (query >= sweep.queries) return;
  const uint slot = atomic_inc(&progress[query].listed);
  if (slot < sweep.capacity) lists[(ulong)query * sweep.capacity + slot] = position;
}
