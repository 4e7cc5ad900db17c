// Finds the Bracket of each large node of a level: a few keys, among which its left child ends.
//
// ChooseSplits picks the node's axis, and cuts its keys into bins. CountKeys counts the keys in
// each bin, and the bin that has the end of the left child is the bracket. A second pass may cut
// that into bins again.

#include "knn/tree/split/group_steps.cl"

// A work-group takes one large node. The bins of the first pass start at the keys of a sample, so
// each holds few points, however they are spread.
kernel GROUP_OF(GROUP) void ChooseSplits(ARRANGEMENT_PARAMETERS, global Split* splits,
                                         global LargeSplit* large_splits, uint level, uint cyclic) {
  local ulong scores[GROUP];
  local ulong sample[GROUP];
  local Split chosen;
  const Arrangement points = ARRANGEMENT;
  const uint me = get_local_id(0);
  const uint node = (1u << level) + get_group_id(0);
  const ScoredAxis best = ChooseAxes(points, node, 0, cyclic, scores);
  if (best.score != 0) splits[node] = chosen = SplitAlong(points, node, best.axis);
  barrier(CLK_LOCAL_MEM_FENCE);
  const Range range = PositionsOf(shape, node);
  const uint size = range.end - range.begin;
  const ulong drawn =
      size > 0 ? StoredKey(points, range.begin + SampledPlace(me, size), chosen) : 0;
  // The lowest bits keep the edges apart, even if a point is drawn twice.
  const ulong key = drawn / GROUP * GROUP + me;
  sample[me] = key;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (size == 0) return;

  uint rank = 0;
#pragma unroll 4
  for (uint i = 0; i < GROUP; ++i) rank += sample[i] < key;
  global LargeSplit* large_split = &large_splits[get_group_id(0)];
  large_split->edges[rank] = rank > 0 ? key : 0;
  for (uint pass = 0; pass < MAX_PASSES; ++pass) large_split->counts[pass][me] = 0;
  if (me < 3) large_split->moved[me] = 0;
  if (me == 0) large_split->brackets[0] = (Bracket){0, ULONG_MAX, 0, size};
}

// A work-group's share of a large node, when each has `shares`.
typedef struct {
  // Among the nodes of the level.
  uint index;
  uint node;
  Range range;
} Share;

INLINE Share ShareOfGroup(TreeShape shape, uint level, uint shares) {
  const uint index = (uint)get_group_id(0) / shares;
  const Range whole = PositionsOf(shape, (1u << level) + index);
  const uint begin = whole.begin + (uint)get_group_id(0) % shares * POINTS_IN_SHARE;
  return (Share){index, (1u << level) + index, {begin, min(begin + POINTS_IN_SHARE, whole.end)}};
}

// After the first pass, the bins cut the bracket evenly, and each spans 2 to this power of keys.
INLINE uint BinShift(Bracket bracket) {
  return sub_sat(64 - (uint)clz(bracket.last - bracket.first), LevelOf(GROUP));
}

// The bin of `pass` that has the first key of the right child, or the same bracket if that child is
// empty. Each work-group works this out for itself, which costs less than another launch.
COMPILED_ONCE Bracket BracketAfter(global const LargeSplit* large_split, uint pass,
                                   uint left_capacity, local uint* sums, local Bracket* found) {
  const uint bin = get_local_id(0);
  const Bracket bracket = large_split->brackets[pass];
  const uint count = large_split->counts[pass][bin];
  if (bin == 0) *found = bracket;
  const uint below = bracket.below + TotalBefore(count, sums);
  if (below <= left_capacity && left_capacity < below + count) {
    ulong first, last;
    if (pass == 0) {
      first = large_split->edges[bin];
      last = bin + 1 < GROUP ? large_split->edges[bin + 1] - 1 : ULONG_MAX;
    } else {
      const ulong span = 1ul << BinShift(bracket);
      first = bracket.first + bin * span;
      last = first + min(span - 1, bracket.last - first);
    }
    *found = (Bracket){first, last, below, count};
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return *found;
}

// Counts the keys of the bracket in each bin.
kernel GROUP_OF(GROUP) void CountKeys(ARRANGEMENT_PARAMETERS, global const Split* splits,
                                      global LargeSplit* large_splits, uint level, uint shares,
                                      uint pass) {
  local ulong edges[GROUP];
  local uint counts[GROUP];
  local uint sums[SUMS_ROOM];
  local Bracket found;
  const Arrangement points = ARRANGEMENT;
  const uint me = get_local_id(0);
  const Share share = ShareOfGroup(shape, level, shares);
  global LargeSplit* large_split = &large_splits[share.index];
  const Split split = splits[share.node];
  ulong keys[POINTS_PER_ITEM];
  FOR_EACH_OF_MINE(j) keys[j] = StoredKey(points, MyPositionToRead(share.range, j), split);
  counts[me] = 0;
  Bracket bracket = {0, ULONG_MAX, 0, 0};
  if (pass == 0) {
    // They are laid out as a binary tree, so that a step of the search reads different banks.
    const uint depth = LevelOf(me | 1);
    edges[me] = large_split->edges[((2 * me + 1) * GROUP / 2 >> depth) % GROUP];
  } else {
    bracket = BracketAfter(large_split, pass - 1, CapacityAt(shape, level + 1), sums, &found);
    if (me == 0 && get_group_id(0) % shares == 0) large_split->brackets[pass] = bracket;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  uint bins[POINTS_PER_ITEM];
  if (pass == 0) {
    FOR_EACH_OF_MINE(j) {
      uint node = 1;
#pragma unroll
      for (uint width = 1; width < GROUP; width *= 2) node = 2 * node + (edges[node] <= keys[j]);
      bins[j] = node - GROUP;
    }
  } else {
    FOR_EACH_OF_MINE(j) bins[j] = (keys[j] - bracket.first) >> BinShift(bracket);
  }
  FOR_EACH_OF_MINE(j) {
    const bool within = bracket.first <= keys[j] && keys[j] <= bracket.last;
    if (within && MyPosition(share.range, j) < share.range.end) atomic_inc(&counts[bins[j]]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (counts[me] != 0) atomic_add(&large_split->counts[pass][me], counts[me]);
}
