// A radius search with one work-item for each query, in the GPU shape: the fastest for many queries
// with few dimensions and short lists. It serves a sink with one bin and no weights.
//
// A work-item first lists the leaves within its limit, and only then are their points compared, so
// that the work-items of a warp are always in the same loop. A query that needs more than
// MAX_LEAVES gives up, having changed nothing, and joins `unfinished` for walk.cl.

#include "knn/radius/notes.cl"

// A step goes down this many levels, to FAN nodes.
#define LEVELS 2
#define FAN (1 << LEVELS)
// A query also gives up after this many steps, so that no launch can take long.
#define MAX_STEPS 128

// Work-items compare a leaf in teams, each member with eight points. A load then serves the whole
// team from one cache line.
#define TEAM (LEAF / 8)

INLINE uint LowestBit(uint bits) { return HighestBit(bits & -bits); }

// Adding 0 turns -0 into 0, as AppendIsBeyond needs.
INLINE real LimitOfQuery(const Sink* sink, uint query) { return OuterLimit(sink, query) + 0; }

// Which of the FAN nodes from FAN * `node` on are within `limit`, as bits.
INLINE uint BitsOfNearNodes(const Coordinate* query, global const real2* boxes, uint node,
                            real limit) {
  global const real4* pairs = (global const real4*)(boxes + SlotOf(FAN * node, 0, DIMS));
  uint beyond = 0;
#pragma unroll
  for (int i = FAN / 2 - 1; i >= 0; --i) {
    real2 bounds = 0;
#pragma unroll
    for (uint axis = 0; axis < DIMS; ++axis) {
      const real4 sides = pairs[axis * LANES / 2 + i];
      bounds = ADD_GAP(2, bounds, query[axis], sides.even, sides.odd);
    }
    bounds = LOWER_BOUND(bounds, DIMS);
    beyond = AppendIsBeyond(AppendIsBeyond(beyond, bounds.y, limit), bounds.x, limit);
  }
  return beyond ^ ((1u << FAN) - 1);
}

// Puts the first position of each leaf within `limit` in `starts`, kNotingGroup apart, and returns
// their number. That is above MAX_LEAVES if it gave up.
INLINE uint ListLeaves(TreeShape shape, global const real2* boxes, const Coordinate* query,
                       real limit, local uint* starts) {
  const uint first_leaf = 1u << shape.depth;
  // The walk starts at the level whose steps end on the leaves.
  const uint top = 1u << shape.depth % LEVELS;
  // The nodes that are yet to be visited: FAN bits for those below `parent`, and then as many for
  // each earlier step.
  ulong open = BitsOfNearNodes(query, boxes, 0, limit) & BitsWithin((Range){top, 2 * top}, 0, FAN);
  uint parent = 0;
  uint listed = 0;
  for (uint steps = 0; open != 0 && steps < MAX_STEPS && listed <= MAX_LEAVES; ++steps) {
    const uint bit = 63 - clz(open & -open);
    parent >>= bit / FAN * LEVELS;
    open = (open & (open - 1)) >> (bit / FAN * FAN);
    const uint node = FAN * parent + bit % FAN;
    const uint near = BitsOfNearNodes(query, boxes, node, limit);
    if (FAN * node < first_leaf) {
      parent = node;
      open = open << FAN | near;
      continue;
    }
#pragma unroll
    for (uint i = 0; i < FAN; ++i) {
      const uint start = (FAN * node + i - first_leaf) * LEAF;
      if ((near >> i & 1) == 0 || start >= shape.n) continue;
      if (listed < MAX_LEAVES) starts[listed * kNotingGroup] = start;
      ++listed;
    }
  }
  return open == 0 ? listed : MAX_LEAVES + 1;
}

// One member's part in comparing a query with the `length` leaves at `starts`. For each leaf, it
// puts the bits of its points that are within `limit` in its byte of `found`.
INLINE void CompareLeaves(const Coordinate* query, real limit, global const real* points,
                          local const uint* starts, uint length, local uchar* found) {
  const uint member = get_local_id(0) % TEAM;
  // The loads of two leaves are under way at once. The last may be taken twice.
  for (uint i = 0; i < length; i += 2) {
    const uint one = i * kNotingGroup;
    const uint other = min(i + 1, length - 1) * kNotingGroup;
    const uint of_one = BitsOfNear(query, points, starts[one] + 8 * member, 8, limit);
    const uint of_other = BitsOfNear(query, points, starts[other] + 8 * member, 8, limit);
    found[one * TEAM + member] = of_one;
    found[other * TEAM + member] = of_other;
  }
}

// Clears the `bits` of those `rows` that may not pair with the query.
INLINE uint KeepPairs(const Sink* sink, uint query, global const uint* rows, uint bits) {
  for (uint rest = bits; rest != 0; rest &= rest - 1) {
    if (!MayPair(sink, query, rows[LowestBit(rest)])) bits ^= rest & -rest;
  }
  return bits;
}

// Takes the `count` queries that `order` lists. It writes their `notes` unless that is null, and
// adds to their tallies unless the sink has lists.
kernel GROUP_OF(kNotingGroup) void WalkWithinSolo(
    SINK_PARAMETERS, TreeShape shape, global const real* restrict points,
    global const uint* restrict rows, global const real2* restrict boxes,
    global const Coordinate* restrict queries, global const uint* restrict order, uint count,
    global Note* restrict notes, global uint* unfinished, global uint* unfinished_count) {
  local uint starts[MAX_LEAVES * kNotingGroup];
  local uchar found[MAX_LEAVES * kNotingGroup * TEAM];
  local uint query_numbers[kNotingGroup];
  local uint lengths[kNotingGroup];
  const Sink sink = SINK;
  const uint me = get_local_id(0);
  const uint place = get_global_id(0);
  const uint number = order[min(place, count - 1)];
  Coordinate query[DIMS];
  LoadQuery(queries, number, query);
  uint listed =
      place < count ? ListLeaves(shape, boxes, query, LimitOfQuery(&sink, number), starts + me) : 0;
  if (listed > MAX_LEAVES) {
    unfinished[atomic_inc(unfinished_count)] = number;
    listed = 0;
  }
  query_numbers[me] = number;
  lengths[me] = listed;
  barrier(CLK_LOCAL_MEM_FENCE);

  for (uint owner = me / TEAM; owner < kNotingGroup; owner += kNotingGroup / TEAM) {
    LoadQuery(queries, query_numbers[owner], query);
    CompareLeaves(query, LimitOfQuery(&sink, query_numbers[owner]), points, starts + owner,
                  lengths[owner], found + owner * TEAM);
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  Heading heading = {number, 0, 0};
  for (uint at = me; at < listed * kNotingGroup; at += kNotingGroup) {
    Note note = {starts[at], 0};
#pragma unroll
    for (uint member = 0; member < TEAM; ++member)
      note.bits |= (uint)found[at * TEAM + member] << 8 * member;
    note.bits &= BitsWithin((Range){note.start, shape.n}, note.start, LEAF);
    if (eligible || own) note.bits = KeepPairs(&sink, number, rows + note.start, note.bits);
    heading.pairs += popcount(note.bits);
    if (notes && note.bits != 0) notes[FirstSlotOf(place) + ++heading.notes * kNotingGroup] = note;
  }
  if (notes) ((global Heading*)notes)[FirstSlotOf(place)] = heading;
  if (numbers.entry_capacity == 0 && heading.pairs != 0)
    atom_add(tallies + number, (ulong)heading.pairs);
}
