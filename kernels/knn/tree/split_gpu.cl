// The splits of split.cl in the GPU shape, one level at a time, from `keys` into `divided`.
//
// Large nodes find the first key of their right child a byte at a time (count_digits, pick_digits)
// and then move their keys to either side of it (divide_keys); a work-group takes a tile of one
// node. In small nodes each key counts the smaller ones (rank_keys). `sides` and `selections` have
// an entry for each node of the level.

#include "knn/tree/split.cl"

#define DIGITS 256
#define KEYS_PER_ITEM 8
#define TILE (DIGITS * KEYS_PER_ITEM)

typedef struct {
  // The bytes found so far, then zeros. Smaller keys go left.
  ulong threshold;
  // How many of the keys that start with those bytes go left too. At 0 the search is over.
  uint wanted;
  // How many keys each child has been given.
  uint given[2];
} Selection;

kernel void measure_sides(Shape shape, global const real* data, global const ulong* keys,
                          global real* sides, uint level) {
  FOR_EACH_ELEMENT(i, (size_t)shape.d << level) {
    sides[i] = MeasureSide(shape, data, keys, (1u << level) + i / shape.d, i % shape.d);
  }
}

// `selections` is null for small nodes.
kernel void choose_splits(Shape shape, global const real* data, global const ulong* keys,
                          global const real* sides, global Split* splits,
                          global Selection* selections, uint level, uint cyclic) {
  FOR_EACH_ELEMENT(i, 1u << level) {
    const uint node = (1u << level) + i;
    splits[node] = ChooseSplit(shape, data, keys, sides + i * shape.d, node, cyclic);
    if (!selections) continue;
    const bool all_left = PositionsOf(shape, 2 * node).end == shape.n;
    selections[i] =
        (Selection){all_left ? ULONG_MAX : 0, all_left ? 0 : CapacityAt(shape, level + 1), {0, 0}};
  }
}

INLINE uint NodeAt(Shape shape, uint level, uint position) {
  return (1u << level) + position / CapacityAt(shape, level);
}

kernel void make_keys(Shape shape, global const real* data, global ulong* keys,
                      global const Split* splits, uint level) {
  FOR_EACH_ELEMENT(i, shape.n)
  keys[i] = KeyAt(shape, data, keys, i, splits[NodeAt(shape, level, i)]);
}

kernel void rank_keys(Shape shape, global const ulong* keys, global ulong* divided, uint level) {
  FOR_EACH_ELEMENT(i, shape.n) {
    const Range range = PositionsOf(shape, NodeAt(shape, level, i));
    const ulong key = keys[i];
    uint place = range.begin;
#pragma unroll 8
    for (uint other = range.begin; other < range.end; ++other) place += keys[other] < key;
    divided[place] = key;
  }
}

// This work-group's tile, when each node has `tiles`. It may be empty.
INLINE Range TileOfGroup(Shape shape, uint level, uint tiles) {
  const Range node = PositionsOf(shape, (1u << level) + (uint)get_group_id(0) / tiles);
  const uint begin = node.begin + (uint)get_group_id(0) % tiles * TILE;
  return (Range){begin, min(begin + TILE, node.end)};
}

// Among the keys that match the threshold so far, counts each value of the byte at `shift`.
kernel GROUP_OF(DIGITS) void count_digits(Shape shape, global const ulong* keys,
                                          global const Selection* selections, global uint* counts,
                                          uint level, uint tiles, uint shift) {
  local uint tile_counts[DIGITS];
  const uint me = get_local_id(0);
  const uint index = (uint)get_group_id(0) / tiles;
  const Selection selection = selections[index];
  tile_counts[me] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  const Range tile = TileOfGroup(shape, level, tiles);
  for (uint i = tile.begin + me; selection.wanted != 0 && i < tile.end; i += DIGITS) {
    const ulong digit = (keys[i] ^ selection.threshold) >> shift;
    if (digit < DIGITS) atomic_inc(&tile_counts[digit]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (tile_counts[me] != 0) atomic_add(&counts[index * DIGITS + me], tile_counts[me]);
}

// A work-group adds a byte to one node's threshold, and clears its counts.
kernel GROUP_OF(DIGITS) void pick_digits(global Selection* selections, global uint* counts,
                                         uint shift) {
  local uint node_counts[DIGITS];
  const uint digit = get_local_id(0);
  global Selection* selection = &selections[get_group_id(0)];
  const uint wanted = selection->wanted;
  node_counts[digit] = counts[get_global_id(0)];
  counts[get_global_id(0)] = 0;
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  if (node_counts[digit] != 0) {
    uint below = 0;
    for (uint lower = 0; lower < digit; ++lower) below += node_counts[lower];
    if (below <= wanted && wanted < below + node_counts[digit]) {
      selection->threshold |= (ulong)digit << shift;
      selection->wanted = wanted - below;
    }
  }
}

kernel GROUP_OF(DIGITS) void divide_keys(Shape shape, global const ulong* keys,
                                         global ulong* divided, global Selection* selections,
                                         uint level, uint tiles) {
  // For each child: first the tile's count of keys, then the position where they start.
  local uint shares[2];
  const uint me = get_local_id(0);
  const uint index = (uint)get_group_id(0) / tiles;
  const ulong threshold = selections[index].threshold;
  const Range tile = TileOfGroup(shape, level, tiles);
  if (me < 2) shares[me] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  ulong mine[KEYS_PER_ITEM];
  uint places[KEYS_PER_ITEM];
#pragma unroll
  for (uint j = 0; j < KEYS_PER_ITEM; ++j) {
    if (tile.begin + j * DIGITS + me >= tile.end) continue;
    mine[j] = keys[tile.begin + j * DIGITS + me];
    places[j] = atomic_inc(&shares[mine[j] >= threshold]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (me < 2) {
    const uint child = 2 * ((1u << level) + index) + me;
    shares[me] =
        PositionsOf(shape, child).begin + atomic_add(&selections[index].given[me], shares[me]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
  for (uint j = 0; j < KEYS_PER_ITEM; ++j) {
    if (tile.begin + j * DIGITS + me >= tile.end) continue;
    divided[shares[mine[j] >= threshold] + places[j]] = mine[j];
  }
}
