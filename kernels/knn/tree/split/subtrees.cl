// Splits a small node and all its descendants exactly, in one work-group's local memory.

// Points are sorted as neighbours whose sum is a coordinate.
#define SIGNED_NEIGHBOURS 1

#include "knn/group_sort.cl"
#include "knn/tree/split/group_steps.cl"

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
    Neighbour list[POINTS_IN_SHARE];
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
