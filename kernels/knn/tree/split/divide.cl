// Moves the points of each large node of a level to below, within or above its bracket.

#include "knn/tree/split/bracket.cl"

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
