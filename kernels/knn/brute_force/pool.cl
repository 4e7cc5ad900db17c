// Keeps each query's pool, from the scores of screens alone, and then lists its rows to be
// measured. In Admit and ListPooled, a work-group takes a query.

#include "kernels/knn/brute_force/pool.h"
#include "kernels/knn/shuffle.h"
#include "knn/brute_force/screen/error_bound.cl"
#include "knn/brute_force/screen/keys.cl"
#include "knn/distance.cl"
#include "knn/eligible.cl"
#include "primitives/elements.cl"

// CutFor steps down from the highest key. Its first step is this many keys, which is a few
// hundredths of a sum, and each step is twice the last. Once a cut fits, it bisects. The two stages
// take at most 16 and 32 probes.
#define FIRST_STEP (1L << 18)
#define MOST_PROBES 48

// The lowest key of a float that is not below `bound`.
INLINE int KeyFrom(double bound) {
  const float near = bound;
  return KeyOf(as_uint(near), false) + (near < bound);
}

kernel void StartPools(uint queries, double limit, global const real* limits,
                       global PoolState* states) {
  FOR_EACH_ELEMENT(i, queries) { states[i] = (PoolState){LimitOf(limit, limits, i), 0, NO_KEY}; }
}

// Readies a pass for its first sweep of a screen.
kernel void OpenLists(Tolerance t, uint queries, uint first_query, global const PoolState* states,
                      global Progress* progress) {
  FOR_EACH_ELEMENT(i, queries) {
    progress[i].threshold = ThresholdFor(t, progress + i, states[first_query + i].bound);
    progress[i].listed = 0;
  }
}

// Some entries, whose keys and rows are each `stride` words apart.
typedef struct {
  global const int* keys;
  global const uint* rows;
  uint stride;
  uint count;
} Entries;

// Returns a key, no higher than `top`, that has at most `most` entries below it. At most
// `most_late` of those may be "late", with a row of `late_row` or more. It is the highest such key,
// unless a lower one brings either count within a sixteenth of its maximum. There must be fewer
// than 2^16 entries.
INLINE int CutFor(Entries entries, int top, uint most, uint late_row, uint most_late,
                  local uint* tallies) {
  for (uint i = get_local_id(0); i < MOST_PROBES; i += get_local_size(0)) tallies[i] = 0;
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  long low = entries.count > min(most, most_late) ? KeyFrom(-INFINITY) : top;
  long high = top;
  for (uint probe = 0; low < high; ++probe) {
    const int cut = max(top - FIRST_STEP * ((1 << min(probe, 15U)) - 1), high - (high - low) / 2);
    // The low 16 bits count all the entries below the cut, and the high 16 bits the late ones.
    uint below = 0;
    for (uint i = get_local_id(0); i < entries.count; i += get_local_size(0)) {
      const uint weight = entries.rows[i * entries.stride] >= late_row ? 0x10001 : 1;
      below += entries.keys[i * entries.stride] < cut ? weight : 0;
    }
    if (below > 0) atomic_add(tallies + probe, below);
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint all = tallies[probe] & 0xFFFF;
    const uint late = tallies[probe] >> 16;
    const bool fits = all <= most && late <= most_late;
    const bool is_nearly_full = all >= most - most / 16 || late >= most_late - most_late / 16;
    low = fits ? cut : low;
    high = !fits ? cut - 1L : is_nearly_full ? cut : high;
  }
  return low;
}

// Moves what a sweep has listed into the pool. If that makes too many, the pool's bound falls, and
// only the rows whose floors are below it stay. A list that has overflowed empties the pool for
// good, so the query ends unfinished. Then it sets the threshold for the next sweep.
kernel void Admit(Admission admission, global PoolState* all_states, global PoolEntry* all_entries,
                  global Progress* all_progress, global uint* all_positions,
                  global uint* all_scores, global const uint* eligible) {
  local uint tallies[MOST_PROBES];
  local uint kept;
  const uint me = get_local_id(0);
  const uint query = admission.first_query + get_group_id(0);
  global PoolState* state = all_states + query;
  global PoolEntry* pool = all_entries + (ulong)query * admission.size;
  global Progress* progress = all_progress + get_group_id(0);
  // The list is turned into rows and keys where it lies, and the pool is added to its end.
  global uint* rows = all_positions + (ulong)get_group_id(0) * admission.capacity;
  global int* keys = (global int*)all_scores + (ulong)get_group_id(0) * admission.capacity;
  const bool has_overflowed = progress->listed > admission.capacity - admission.size;
  const uint listed = has_overflowed ? 0 : progress->listed;
  const uint count = listed > 0 ? listed + state->count : 0;
  const int top = KeyFrom(state->bound);
  if (me == 0) kept = 0;
  for (uint i = me; i < listed; i += get_local_size(0)) {
    const uint row = ShuffledRow(rows[i], admission.point_count);
    const float floor =
        IsEligible(eligible, row) ? FloorOf(admission.tolerance, progress, keys[i]) : INFINITY;
    rows[i] = admission.first_row + row;
    keys[i] = KeyOf(as_uint(floor), false);
  }
  for (uint i = listed + me; i < count; i += get_local_size(0)) {
    rows[i] = pool[i - listed].row;
    keys[i] = pool[i - listed].key;
  }

  const int cut = CutFor((Entries){keys, rows, 1, count}, top, admission.size, admission.first_row,
                         admission.rank, tallies);
  for (uint i = me; i < count; i += get_local_size(0)) {
    if (keys[i] < cut) pool[atomic_inc(&kept)] = (PoolEntry){keys[i], rows[i]};
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  if (me != 0) return;
  if (count > 0) state->count = kept;
  if (cut < top) state->bound = FloatOfKey(cut);
  if (has_overflowed) *state = (PoolState){-INFINITY, 0, NO_KEY};
  progress->threshold = ThresholdFor(admission.tolerance, progress, state->bound);
  progress->listed = 0;
}

// Lowers each query's limit to the k-th sum among its neighbours in earlier points and those that
// the first list has given. Both are sorted arrays of [queries, k].
kernel void LowerLimits(uint queries, uint k, global const real* all_earlier,
                        global const real* all_found, global real* limits,
                        global Progress* progress) {
  FOR_EACH_ELEMENT(query, queries) {
    global const real* earlier = all_earlier + query * k;
    global const real* found = all_found + query * k;
    real limit = fmin(limits[query], found[k - 1]);
    // The first i of one array and the first k - i of the other are k neighbours.
    for (uint i = 1; i < k; ++i) limit = fmin(limit, fmax(earlier[i - 1], found[k - i - 1]));
    limits[query] = limit;
    progress[query].bound = fmin(progress[query].bound, (double)limit);
  }
}

// Fills the lists for a round of the selection. The first round gets at most `picked` rows, with
// the lowest floors. With a `picked` of 0 it is the last, which gets all the others that may be
// within the bound that the first has set. Lists are as long as pools.
kernel void ListPooled(uint size, uint picked, uint row_count, global PoolState* all_states,
                       global const PoolEntry* all_entries, global Progress* all_progress,
                       global uint* all_positions) {
  local uint tallies[MOST_PROBES];
  local uint listed;
  global PoolState* state = all_states + get_group_id(0);
  global const PoolEntry* pool = all_entries + (ulong)get_group_id(0) * size;
  global Progress* progress = all_progress + get_group_id(0);
  global uint* positions = all_positions + (ulong)get_group_id(0) * size;
  const double bound = picked > 0 ? state->bound : fmin(state->bound, progress->bound);
  if (get_local_id(0) == 0) listed = 0;

  const uint most = picked > 0 ? picked : size;
  const int cut = CutFor((Entries){&pool->key, &pool->row, 2, state->count}, KeyFrom(bound), most,
                         0, most, tallies);
  for (uint i = get_local_id(0); i < state->count; i += get_local_size(0)) {
    if (pool[i].key < state->measured_below || pool[i].key >= cut) continue;
    // The selection takes positions, as a single screen of all the rows would list them.
    positions[atomic_inc(&listed)] = PositionOfRow(pool[i].row, row_count);
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  if (get_local_id(0) != 0) return;
  state->measured_below = cut;
  progress->bound = bound;
  progress->listed = listed;
  progress->deferred = 0;
}
