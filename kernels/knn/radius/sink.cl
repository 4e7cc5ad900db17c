// A sink receives each pair of a query and a point once its sum is known. Radius searches, counts
// and pair counts differ only in which of its buffers they give:
//
//   bin_limits    [bins], rising. A sum is in the first bin whose limit it does not exceed
//   query_limits  Unless null, each query's own limit for the one bin
//   own           Unless null, each query's position, at which it does not pair with itself
//   eligible      As in eligible.cl
//   origins, ids  From a point's row to its position, as in a RowNumbering
//   weights       Unless null, the weight at each position
//   tallies       [queries, bins, limbs]: each pair adds 1 or its weight
//   entries       Unless null, gets each pair at the place that its query's tally had reached
//   positions     Instead of `entries`, if only the pairs' positions are wanted
//   log           Unless null, gets each pair too, while it has room
//   logged        The next place in the log. It means nothing once the log is full

#include "kernels/knn/radius/sink.h"
#include "knn/eligible.cl"
#include "knn/neighbour.cl"
#include "knn/radius/limbs.cl"

#define SINK_PARAMETERS                                                                  \
  SinkArguments numbers, global const real *bin_limits, global const real *query_limits, \
      global const uint *own, global const uint *eligible, global const uint *origins,   \
      global const long *ids, global const double *weights, global ulong *tallies,       \
      global Neighbour *entries, global long *positions, global LoggedPair *log,         \
      global uint *logged
#define SINK                                                                                   \
  {                                                                                            \
    numbers, bin_limits, query_limits, own, eligible, origins, ids, weights, tallies, entries, \
        positions, log, logged                                                                 \
  }

typedef struct {
  SinkArguments numbers;
  global const real* bin_limits;
  global const real* query_limits;
  global const uint* own;
  global const uint* eligible;
  global const uint* origins;
  global const long* ids;
  global const double* weights;
  global ulong* tallies;
  global Neighbour* entries;
  global long* positions;
  global LoggedPair* log;
  global uint* logged;
} Sink;

// No pair with a larger sum is in any bin.
INLINE real OuterLimit(const Sink* sink, uint query) {
  return sink->query_limits ? sink->query_limits[query] : sink->bin_limits[sink->numbers.bins - 1];
}

INLINE uint BinOf(const Sink* sink, real sum) {
  uint low = 0;
  for (uint size = sink->numbers.bins; size > 1; size -= size / 2) {
    low += sum > sink->bin_limits[low + size / 2 - 1] ? size / 2 : 0;
  }
  return low;
}

INLINE global ulong* TallyOf(const Sink* sink, uint query, uint bin) {
  const ulong row = query & ~sink->numbers.ignored_query_bits;
  return sink->tallies + (row * sink->numbers.bins + bin) * sink->numbers.limbs;
}

// Returns the tally as it was before. `alone` says that no other work-item has this query, so that
// no atomic is needed.
INLINE ulong AddToTally(global ulong* tally, ulong amount, bool alone) {
  return alone ? (*tally += amount) - amount : atom_add(tally, amount);
}

INLINE uint PositionOf(const Sink* sink, uint row) {
  if (sink->origins) row = sink->origins[row];
  return sink->ids ? (uint)sink->ids[row] : sink->numbers.first_position + row;
}

INLINE bool MayPair(const Sink* sink, uint query, uint row) {
  return IsEligible(sink->eligible, row) &&
         !(sink->own && sink->own[query] == PositionOf(sink, row));
}

// Takes a pair whose sum is within the outer limit.
INLINE void TakePair(Sink* sink, uint query, uint row, real sum, bool alone) {
  if (!MayPair(sink, query, row)) return;
  const uint position = PositionOf(sink, row);
  global ulong* tally = TallyOf(sink, query, BinOf(sink, sum));
  if (sink->weights) {
    double rest = sink->weights[position] * sink->numbers.weight_scale;
    for (uint limb = 0; limb < sink->numbers.limbs; ++limb) {
      AddToTally(tally + limb, (ulong)(long)TakeLimb(&rest), alone);
    }
    return;
  }
  const ulong place = AddToTally(tally, 1, alone) - sink->numbers.first_entry;
  if (place < sink->numbers.entry_capacity) {
    if (sink->positions) {
      sink->positions[place] = position;
    } else {
      sink->entries[place] = MakeNeighbour(sum, position);
    }
  }
  if (!sink->log) return;
  const uint slot = atomic_inc(sink->logged);
  if (slot < sink->numbers.log_capacity) {
    sink->log[slot] = (LoggedPair){sum, sink->numbers.first_logged_query + query, position};
  } else {
    // The log is full. All work-items contend for its one counter, so this one stops using it.
    sink->log = 0;
  }
}
