// The splits of split.cl in the GPU shape.
//
// Large nodes are split a level at a time, from `keys` into `divided`. They find the first key of
// their right child a byte in each pass (CountDigits), and then move their keys to either side of
// it (DivideKeys); a work-group takes a share of one node. A node that fits in local memory gets
// one work-group, which splits all its descendants by sorting (SplitSubtrees).

// Points are sorted as neighbours whose sum is a coordinate.
#define SIGNED_NEIGHBOURS 1

#include "knn/group_sort.cl"
#include "knn/tree/split.cl"

// A work-group has a work-item for each value of a byte.
#define GROUP SPLIT_GROUP

// Each set of `workers` neighbouring work-items chooses the split of its own `node`.
INLINE Split ChooseSplit(TreeShape shape, global const real* data, global const ulong* keys,
                         uint node, uint cyclic, uint workers, local ulong* scores) {
  const uint me = get_local_id(0);
  scores[me] = ScoreAxes(shape, data, keys, node, cyclic, me % workers, workers);
  barrier(CLK_LOCAL_MEM_FENCE);
  ulong best = 0;
  for (uint i = 0; i < min(workers, shape.d); ++i) best = max(best, scores[me - me % workers + i]);
  return SplitOfScore(shape, data, keys, node, best);
}

// A work-group takes one node.
kernel GROUP_OF(GROUP) void ChooseSplits(TreeShape shape, global const real* data,
                                         global const ulong* keys, global Split* splits,
                                         global LargeSplit* large_splits, uint level, uint cyclic) {
  local ulong scores[GROUP];
  const uint node = (1u << level) + get_group_id(0);
  const Split split = ChooseSplit(shape, data, keys, node, cyclic, GROUP, scores);
  const uint me = get_local_id(0);
  if (me == 0) splits[node] = split;
  if (PositionsOf(shape, node).begin == shape.n) return;
  global LargeSplit* large_split = &large_splits[get_group_id(0)];
  for (uint pass = 0; pass < MAX_PASSES; ++pass) large_split->counts[pass][me] = 0;
  if (me < 2) large_split->given[me] = 0;
}

// A work-group's share of a large node, when each has `shares`.
typedef struct {
  // Among the nodes of the level.
  uint index;
  uint node;
  // May be empty.
  Range range;
} Share;

INLINE Share ShareOfGroup(TreeShape shape, uint level, uint shares) {
  const uint index = (uint)get_group_id(0) / shares;
  const Range whole = PositionsOf(shape, (1u << level) + index);
  const uint begin = whole.begin + (uint)get_group_id(0) % shares * KEYS_IN_SHARE;
  return (Share){index, (1u << level) + index, {begin, min(begin + KEYS_IN_SHARE, whole.end)}};
}

// Advances the search by the byte that `pass` counted. Each work-group works that out for itself,
// which costs less than another launch. `counts` has room for GROUP + GROUP / 16.
INLINE KeySearch SearchAfter(global const LargeSplit* large_split, uint pass, local uint* counts,
                             local KeySearch* found) {
  const uint digit = get_local_id(0);
  const KeySearch search = large_split->searches[pass];
  const uint count = large_split->counts[pass][digit];
  counts[digit] = count;
  if (digit == 0) *found = search;
  barrier(CLK_LOCAL_MEM_FENCE);
  local uint* sixteens = counts + GROUP;
  if (digit < GROUP / 16) {
    uint total = 0;
    for (uint i = 0; i < 16; ++i) total += counts[16 * digit + (digit + i) % 16];
    sixteens[digit] = total;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (count != 0) {
    uint below = 0;
    for (uint i = 0; i < digit / 16; ++i) below += sixteens[i];
    for (uint i = digit / 16 * 16; i < digit; ++i) below += counts[i];
    if (below <= search.wanted && search.wanted < below + count) {
      found->threshold = search.threshold | (ulong)digit << search.shift;
      found->wanted = search.wanted - below;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return *found;
}

// Among the keys that match the threshold so far, counts each value of the byte at `shift`. The
// first pass makes the keys.
kernel GROUP_OF(GROUP) void CountDigits(TreeShape shape, global const real* data,
                                        global ulong* keys, global const Split* splits,
                                        global LargeSplit* large_splits, uint level, uint shares,
                                        uint pass, uint shift) {
  local uint counts[GROUP + GROUP / 16];
  local KeySearch found;
  const uint me = get_local_id(0);
  const Share share = ShareOfGroup(shape, level, shares);
  global LargeSplit* large_split = &large_splits[share.index];
  const bool all_left = PositionsOf(shape, 2 * share.node).end == shape.n;
  KeySearch search = {all_left ? ULONG_MAX : 0, all_left ? 0 : CapacityAt(shape, level + 1)};
  if (pass > 0) search = SearchAfter(large_split, pass - 1, counts, &found);
  search.shift = shift;
  if (me == 0 && get_group_id(0) % shares == 0) large_split->searches[pass] = search;
  counts[me] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint end = search.wanted != 0 ? share.range.end : 0;
  ulong mine[KEYS_PER_ITEM];
#pragma unroll
  for (uint j = 0; j < KEYS_PER_ITEM; ++j) {
    const uint i = share.range.begin + j * GROUP + me;
    mine[j] = i < end ? keys[i] : 0;
  }
  if (pass == 0) {
    const Split split = splits[share.node];
#pragma unroll
    for (uint j = 0; j < KEYS_PER_ITEM; ++j) mine[j] = KeyOf(shape, data, mine[j], split);
  }
#pragma unroll
  for (uint j = 0; j < KEYS_PER_ITEM; ++j) {
    const uint i = share.range.begin + j * GROUP + me;
    if (i >= end) continue;
    if (pass == 0) keys[i] = mine[j];
    const ulong digit = (mine[j] ^ search.threshold) >> shift;
    if (digit < GROUP) atomic_inc(&counts[digit]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (counts[me] != 0) atomic_add(&large_split->counts[pass][me], counts[me]);
}

kernel GROUP_OF(GROUP) void DivideKeys(TreeShape shape, global const ulong* keys,
                                       global ulong* divided, global LargeSplit* large_splits,
                                       uint level, uint shares, uint passes) {
  local uint counts[GROUP + GROUP / 16];
  local KeySearch found;
  // For each child: first the share's count of keys, then the position where they start.
  local uint of_child[2];
  const uint me = get_local_id(0);
  const Share share = ShareOfGroup(shape, level, shares);
  global LargeSplit* large_split = &large_splits[share.index];
  const ulong threshold = SearchAfter(large_split, passes - 1, counts, &found).threshold;
  if (me < 2) of_child[me] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  ulong mine[KEYS_PER_ITEM];
  uint places[KEYS_PER_ITEM];
#pragma unroll
  for (uint j = 0; j < KEYS_PER_ITEM; ++j) {
    if (share.range.begin + j * GROUP + me >= share.range.end) continue;
    mine[j] = keys[share.range.begin + j * GROUP + me];
    places[j] = atomic_inc(&of_child[mine[j] >= threshold]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (me < 2) {
    const uint child = 2 * share.node + me;
    of_child[me] =
        PositionsOf(shape, child).begin + atomic_add(&large_split->given[me], of_child[me]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
  for (uint j = 0; j < KEYS_PER_ITEM; ++j) {
    if (share.range.begin + j * GROUP + me >= share.range.end) continue;
    divided[of_child[mine[j] >= threshold] + places[j]] = mine[j];
  }
}

// Splits a node of `level` and all its descendants, of which no level may have more than GROUP
// that are not leaves. `list` has room for a full node.
kernel GROUP_OF(GROUP) void SplitSubtrees(TreeShape shape, global const real* data,
                                          global ulong* keys, global Split* splits, uint level,
                                          uint cyclic, local Neighbour* list) {
  local ulong scores[GROUP];
  const uint root = (1u << level) + get_group_id(0);
  for (uint below = 0; level + below < shape.depth; ++below) {
    const uint workers = GROUP >> below;
    const uint worker = get_local_id(0) % workers;
    const uint sibling = get_local_id(0) / workers;
    const uint node = (root << below) + sibling;
    const Split split = ChooseSplit(shape, data, keys, node, cyclic, workers, scores);
    if (worker == 0) splits[node] = split;

    const Range range = PositionsOf(shape, node);
    const uint capacity = CapacityAt(shape, level + below);
    local Neighbour* sorted = list + sibling * capacity;
    for (uint i = worker; i < capacity; i += workers) {
      const uint position = range.begin + i;
      sorted[i] =
          position < range.end
              ? MakeNeighbour(CoordinateAt(shape, data, keys, position, split.axis), keys[position])
              : MakeNeighbour(INFINITY, NO_ROW);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    SortNearestFirst(sorted, capacity, worker, workers);
    for (uint i = worker; i < range.end - range.begin; i += workers) {
      keys[range.begin + i] = RowOf(sorted[i]);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  }
}
