// The splits of split.cl in the GPU shape.
//
// Large nodes are split a level at a time, and a work-group takes a share of one node. A pass or
// two count the keys in bins, to bracket the end of the left child (CountKeys). Then the points
// move to below, within or above that bracket (DivideShares). The few within it fall on either side
// by chance, so the children's boxes may overlap by a sliver.
//
// A node of up to MAX_LISTED points, which fit in one share, gets one work-group, which splits all
// its descendants exactly (SplitSubtrees).

// Points are sorted as neighbours whose sum is a coordinate.
#define SIGNED_NEIGHBOURS 1

#include "knn/group_sort.cl"
#include "knn/tree/layout.cl"

// A work-group has a work-item for each bin of a large node.
#define GROUP SPLIT_GROUP
// How many axes of a point move together.
#define MOVED_AXES 3

// `rows` and `placed` are as `rows` and `points` in layout.cl. With MOVES_POINTS the points move
// with their rows, so that every pass reads memory in order. Otherwise `placed` is null, and they
// are read from `data`, which is the points as they came, [n, d].
#define ARRANGEMENT_PARAMETERS                                                         \
  TreeShape shape, global const real *restrict data, global const uint *restrict rows, \
      global const real *restrict placed
#define ARRANGEMENT \
  { shape, data, rows, placed, 0, 0 }

typedef struct {
  TreeShape shape;
  global const real* data;
  global const uint* rows;
  global const real* placed;
  // Unless null, the point at position `start + i` is still stored at `start + order[i]`.
  local const ushort* order;
  uint start;
} Arrangement;

INLINE real StoredCoordinate(Arrangement points, uint position, uint axis) {
  const uint d = points.shape.d;
  return MOVES_POINTS ? points.placed[SlotOf(position, axis, d)]
                      : points.data[(size_t)points.rows[position] * d + axis];
}

INLINE real CoordinateAt(Arrangement points, uint position, uint axis) {
  if (points.order) position = points.start + points.order[position - points.start];
  return StoredCoordinate(points, position, axis);
}

#include "knn/tree/split.cl"

#define FOR_EACH_OF_MINE(j) _Pragma("unroll") for (uint j = 0; j < POINTS_PER_ITEM; ++j)

// The j-th of this work-item's positions in a share. It may be past the share's end.
INLINE uint MyPosition(Range share, uint j) { return share.begin + j * GROUP + get_local_id(0); }

// The same, but always the position of some point, so that loads need no branch and overlap.
INLINE uint MyPositionToRead(Range share, uint j) {
  return min(MyPosition(share, j), share.end - 1);
}

INLINE ulong StoredKey(Arrangement points, uint position, Split split) {
  return KeyOf(StoredCoordinate(points, position, split.axis), points.rows[position], split);
}

// Copies the points that `order` lists at this work-item's places of a share to the positions `to`.
INLINE void MovePoints(Arrangement points, Range share, local const ushort* order, const uint* to,
                       global uint* new_rows, global real* new_placed) {
  const uint d = points.shape.d;
  uint from[POINTS_PER_ITEM];
  FOR_EACH_OF_MINE(j)
  from[j] = min(share.begin + order[j * GROUP + get_local_id(0)], share.end - 1);
  uint rows[POINTS_PER_ITEM];
  FOR_EACH_OF_MINE(j) rows[j] = points.rows[from[j]];
  FOR_EACH_OF_MINE(j) {
    if (MyPosition(share, j) < share.end) new_rows[to[j]] = rows[j];
  }
  // Memory is faster if a block's axes are read and written at about the same time.
#pragma unroll 1
  for (uint first = 0; MOVES_POINTS && first < d; first += MOVED_AXES) {
    real values[POINTS_PER_ITEM][MOVED_AXES];
    FOR_EACH_OF_MINE(j) {
      global const real* source = points.placed + SlotOf(from[j], first, d);
#pragma unroll
      for (uint i = 0; i < MOVED_AXES; ++i) values[j][i] = first + i < d ? source[i * LANES] : 0;
    }
    FOR_EACH_OF_MINE(j) {
      global real* target = new_placed + SlotOf(to[j], first, d);
#pragma unroll
      for (uint i = 0; i < MOVED_AXES; ++i) {
        if (MyPosition(share, j) < share.end && first + i < d) target[i * LANES] = values[j][i];
      }
    }
  }
}

// The total of the `count`s of the work-items before this one. `sums` has room for SUMS_ROOM.
#define SUMS_ROOM (GROUP + GROUP / 16)
INLINE uint TotalBefore(uint count, local uint* sums) {
  const uint me = get_local_id(0);
  // Each sixteen counts are followed by their total, which also keeps them in different banks.
  local uint* mine = sums + me + me / 16;
  *mine = count;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (me < GROUP / 16) {
    uint total = 0;
#pragma unroll
    for (uint i = 0; i < 16; ++i) {
      const uint next = sums[17 * me + i];
      sums[17 * me + i] = total;
      total += next;
    }
    sums[17 * me + 16] = total;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  uint before = *mine;
#pragma unroll
  for (uint i = 0; i + 1 < GROUP / 16; ++i) before += i < me / 16 ? sums[17 * i + 16] : 0;
  return before;
}

// Chooses the axes of 2^`below` nodes from `first_node`. Each is returned to one work-item, and the
// others get a score of 0.
INLINE ScoredAxis ChooseAxes(Arrangement points, uint first_node, uint below, uint cyclic,
                             local ulong* scores) {
  const uint me = get_local_id(0);
  // A node has no more workers than it needs, so that few warps are busy.
  const uint workers = min((uint)GROUP >> below, 1u << LevelOf(2 * points.shape.d - 1));
  const uint sibling = me >> LevelOf(workers);
  const uint worker = me & (workers - 1);
  ScoredAxis mine = {0};
  if (sibling >> below == 0) mine = BestAxis(points, first_node + sibling, cyclic, worker, workers);
  scores[me] = mine.score;
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
  for (uint i = 0; i < workers && mine.score != 0; ++i) {
    if (scores[me - worker + i] > mine.score) mine.score = 0;
  }
  return mine;
}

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
#pragma unroll 8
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
INLINE Bracket BracketAfter(global const LargeSplit* large_split, uint pass, uint left_capacity,
                            local uint* sums, local Bracket* found) {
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

// Where a point goes, compared with the bracket.
enum { kBelow, kWithin, kAbove, kParts };

// Lists the places of a share by their `parts`, and returns where the parts within and above start
// in that list. `totals` is one word of scratch.
INLINE uint2 OrderByPart(local const uchar* parts, local ushort* order, local uint* sums,
                         local uint* totals) {
  const uint first = get_local_id(0) * POINTS_PER_ITEM;
  // The counts of the first two parts share a word.
  uint counts = 0;
  FOR_EACH_OF_MINE(j) counts += (uint)(1ul << 16 * parts[first + j]);
  const uint before = TotalBefore(counts, sums);
  if (get_local_id(0) == GROUP - 1) *totals = before + counts;
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint2 starts = (uint2)(*totals & 0xFFFF, (*totals & 0xFFFF) + (*totals >> 16));
  uint below = before & 0xFFFF;
  uint within = starts.x + (before >> 16);
  uint above = starts.y + first - below - (before >> 16);
  FOR_EACH_OF_MINE(j) {
    const uint part = parts[first + j];
    order[part == kBelow ? below : part == kWithin ? within : above] = first + j;
    below += part == kBelow;
    within += part == kWithin;
    above += part == kAbove;
  }
  return starts;
}

// The points of a share are put in order first, so that they are written side by side.
kernel GROUP_OF(GROUP) void DivideShares(ARRANGEMENT_PARAMETERS, global const Split* splits,
                                         global LargeSplit* large_splits, uint level, uint shares,
                                         uint passes, global uint* restrict new_rows,
                                         global real* restrict new_placed) {
  local uint sums[SUMS_ROOM];
  local Bracket found;
  local uchar parts[POINTS_IN_SHARE] __attribute__((aligned(POINTS_PER_ITEM)));
  local ushort order[POINTS_IN_SHARE];
  local uint totals;
  // For each part, what turns a place in `order` into the point's new position.
  local uint offsets[kParts];
  const Arrangement points = ARRANGEMENT;
  const uint me = get_local_id(0);
  const Share share = ShareOfGroup(shape, level, shares);
  global LargeSplit* large_split = &large_splits[share.index];
  const Split split = splits[share.node];
  ulong keys[POINTS_PER_ITEM];
  FOR_EACH_OF_MINE(j) keys[j] = StoredKey(points, MyPositionToRead(share.range, j), split);
  const Bracket bracket =
      BracketAfter(large_split, passes - 1, CapacityAt(shape, level + 1), sums, &found);
  FOR_EACH_OF_MINE(j) {
    const uint part = (keys[j] >= bracket.first) + (keys[j] > bracket.last);
    // Places past the end stay last.
    parts[j * GROUP + me] = MyPosition(share.range, j) < share.range.end ? part : kAbove;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint2 starts = OrderByPart(parts, order, sums, &totals);
  if (me < kParts) {
    const uint size = share.range.end - share.range.begin;
    const uint begin = me == kBelow ? 0 : me == kWithin ? starts.x : starts.y;
    const uint end = me == kBelow ? starts.x : me == kWithin ? starts.y : size;
    const uint earlier = (me > kBelow ? bracket.below : 0) + (me > kWithin ? bracket.within : 0);
    offsets[me] = PositionsOf(shape, share.node).begin + earlier +
                  atomic_add(&large_split->moved[me], end - begin) - begin;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  uint to[POINTS_PER_ITEM];
  FOR_EACH_OF_MINE(j) {
    const uint place = j * GROUP + me;
    to[j] = offsets[(place >= starts.x) + (place >= starts.y)] + place;
  }
  MovePoints(points, share.range, order, to, new_rows, new_placed);
}

// The state of dividing a small node. It has a bin for each point that it can hold, and these cut
// the side of its sample evenly.
typedef struct {
  real low;
  real bins_per_unit;
  uint axis;
  // The places of the bin that the children share, if there is one.
  ushort shared_begin;
  ushort shared_size;
} SmallSplit;

INLINE uint BinOf(real coordinate, SmallSplit split, uint bins) {
  // fmax also takes care of the NaN that a side of no length gives.
  const real bin = fmax((coordinate - split.low) * split.bins_per_unit, (real)0);
  return (uint)fmin(bin, (real)(bins - 1));
}

// Where `entry` is in a sorted list that has it.
INLINE uint PlaceIn(local const Neighbour* list, uint size, Neighbour entry) {
  uint place = 0;
  for (; size > 1; size -= size / 2) {
    if (!Precedes(entry, list[place + size / 2])) place += size / 2;
  }
  return place;
}

// Turns the count of each of POINTS_IN_SHARE bins into where it starts, and appends the total.
INLINE void FindStarts(local uint* bins, local uint* sums) {
  local uint* mine = bins + get_local_id(0) * POINTS_PER_ITEM;
  uint before[POINTS_PER_ITEM];
  uint total = 0;
  FOR_EACH_OF_MINE(j) {
    before[j] = total;
    total += mine[j];
  }
  const uint start = TotalBefore(total, sums);
  FOR_EACH_OF_MINE(j) mine[j] = start + before[j];
  if (get_local_id(0) == GROUP - 1) bins[POINTS_IN_SHARE] = start + total;
  barrier(CLK_LOCAL_MEM_FENCE);
}

// Splits a node of `level` and all its descendants, of which no level may have more than GROUP
// that are not leaves. Each level sorts the points by bin, and only the bin in which a left child
// ends by coordinate and row. A work-item keeps the same points throughout, and they move once, at
// the end.
kernel GROUP_OF(GROUP) void SplitSubtrees(ARRANGEMENT_PARAMETERS, global Split* splits, uint level,
                                          uint cyclic, global uint* restrict new_rows,
                                          global real* restrict new_placed) {
  // The points of the shared bins are listed once the rest has served.
  local union {
    Neighbour list[MAX_LISTED];
    struct {
      uint bins[POINTS_IN_SHARE + 1];
      uint sums[SUMS_ROOM];
      ulong scores[GROUP];
    };
  } scratch __attribute__((aligned(16)));
  local SmallSplit small_splits[GROUP];
  local uint largest_shared;
  local ushort order[POINTS_IN_SHARE];
  const uint me = get_local_id(0);
  const uint root = (1u << level) + get_group_id(0);
  const Range whole = PositionsOf(shape, root);
  const Arrangement points = {shape, data, rows, placed, order, whole.begin};
  // The node that each of this work-item's points is in, among those of one level of the subtree.
  uint homes[POINTS_PER_ITEM] = {0};
  FOR_EACH_OF_MINE(j) order[j * GROUP + me] = j * GROUP + me;
  barrier(CLK_LOCAL_MEM_FENCE);

  for (uint below = 0; level + below < shape.depth; ++below) {
    const uint capacity = CapacityAt(shape, level + below);
    FOR_EACH_OF_MINE(j) scratch.bins[j * GROUP + me] = 0;
    if (me == 0) largest_shared = 0;
    const ScoredAxis best = ChooseAxes(points, root << below, below, cyclic, scratch.scores);
    if (best.score != 0) {
      splits[best.node].axis = best.axis;
      small_splits[best.node - (root << below)] =
          (SmallSplit){best.side.x, capacity / (best.side.y - best.side.x), best.axis, 0, 0};
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    real coordinates[POINTS_PER_ITEM];
    FOR_EACH_OF_MINE(j) {
      const uint axis = small_splits[homes[j]].axis;
      coordinates[j] = StoredCoordinate(points, MyPositionToRead(whole, j), axis);
    }
    uint bins[POINTS_PER_ITEM];
    uint places[POINTS_PER_ITEM];
    FOR_EACH_OF_MINE(j) {
      bins[j] = homes[j] * capacity + BinOf(coordinates[j], small_splits[homes[j]], capacity);
      places[j] = MyPosition(whole, j) < whole.end ? atomic_inc(&scratch.bins[bins[j]]) : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FindStarts(scratch.bins, scratch.sums);

    // Which of this work-item's points are in a shared bin, as bits.
    uint sharing = 0;
    FOR_EACH_OF_MINE(j) {
      const uint begin = scratch.bins[bins[j]];
      const uint end = scratch.bins[bins[j] + 1];
      const uint middle = homes[j] * capacity + capacity / 2;
      places[j] += begin;
      if (middle <= begin || end <= middle || MyPosition(whole, j) >= whole.end) continue;
      sharing |= 1u << j;
      if (places[j] != begin) continue;
      small_splits[homes[j]].shared_begin = begin;
      small_splits[homes[j]].shared_size = end - begin;
      atomic_max(&largest_shared, end - begin);
    }
    uint my_rows[POINTS_PER_ITEM];
    FOR_EACH_OF_MINE(j) my_rows[j] = sharing >> j & 1 ? rows[MyPositionToRead(whole, j)] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH_OF_MINE(j) {
      if (sharing >> j & 1) scratch.list[places[j]] = MakeNeighbour(coordinates[j], my_rows[j]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint workers = GROUP >> below;
    const SmallSplit to_sort = small_splits[(me << below) / GROUP];
    SortEachNearestFirst(scratch.list + to_sort.shared_begin, to_sort.shared_size, largest_shared,
                         me & (workers - 1), workers);
    FOR_EACH_OF_MINE(j) {
      if (sharing >> j & 1) {
        const uint begin = small_splits[homes[j]].shared_begin;
        places[j] = begin + PlaceIn(scratch.list + begin, small_splits[homes[j]].shared_size,
                                    MakeNeighbour(coordinates[j], my_rows[j]));
      }
      if (MyPosition(whole, j) >= whole.end) continue;
      order[places[j]] = j * GROUP + me;
      homes[j] = 2 * homes[j] + (places[j] >= homes[j] * capacity + capacity / 2);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  uint to[POINTS_PER_ITEM];
  FOR_EACH_OF_MINE(j) to[j] = MyPosition(whole, j);
  MovePoints(points, whole, order, to, new_rows, new_placed);
}
