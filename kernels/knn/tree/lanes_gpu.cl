// What wide_walk.cl needs in the GPU shape. The lanes are a team of work-items, which is one warp,
// so its loads are whole cache lines and its work-items never part ways.
//
// Candidates are appended to a list, which is cut to about k whenever it has no room for a block
// more. SHORT_LIST says that it has at most 2 * LANES entries.

#include "knn/group_sort.cl"

typedef real Lanes;

// The same in every work-item.
typedef struct {
  LIST_SPACE Neighbour* list;
  // LANES words through which the work-items talk.
  local uint* exchange;
  uint room;
  uint k;
  uint size;
  // The size at which to cut the list next.
  uint full;
  // Only what precedes this can be among the best.
  Neighbour worst;
} Shortlist;

INLINE uint MyLane(void) { return get_local_id(0); }

// Defines `name`, which combines each work-item's `value` by `combine` or a warp's `operation`.
#ifdef NVIDIA_SM80
#define TEAM_FUNCTION(name, combine, operation)                                         \
  INLINE uint name(uint value, local uint* exchange) {                                  \
    __asm__ volatile("redux.sync." operation ".u32 %0, %0, 0xffffffff;" : "+r"(value)); \
    return value;                                                                       \
  }
#else
#define ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#define TEAM_FUNCTION(name, combine, operation)                                          \
  INLINE uint name(uint value, local uint* exchange) {                                   \
    barrier(CLK_LOCAL_MEM_FENCE);                                                        \
    exchange[MyLane()] = value;                                                          \
    barrier(CLK_LOCAL_MEM_FENCE);                                                        \
    uint all = exchange[0];                                                              \
    ROLLED for (uint lane = 1; lane < LANES; ++lane) all = combine(all, exchange[lane]); \
    return all;                                                                          \
  }
#endif
#define PLUS(a, b) ((a) + (b))
TEAM_FUNCTION(TeamLeast, min, "min")
TEAM_FUNCTION(TeamTotal, PLUS, "add")

// Each work-item's `vote`, as bits.
INLINE uint TeamBallot(bool vote, local uint* exchange) {
  uint bits = vote;
#ifdef NVIDIA_SM80
  __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; vote.sync.ballot.b32 %0, p, 0xffffffff; }"
                   : "+r"(bits));
  return bits;
#else
  return TeamTotal(bits << MyLane(), exchange);
#endif
}

// How many of the `votes` of a TeamBallot are from work-items before this one.
INLINE uint VotesBefore(uint votes) { return popcount(votes & ((1u << MyLane()) - 1)); }

INLINE Lanes LoadLanes(global const real* values) { return values[MyLane()]; }

INLINE void LoadSides(global const real* sides, Lanes* low, Lanes* high) {
  const real2 side = ((global const real2*)sides)[MyLane()];
  *low = side.x;
  *high = side.y;
}

INLINE Lanes KeepLanes(Lanes bound, uint bits) { return bits >> MyLane() & 1 ? bound : NAN; }

INLINE uint NearestLane(Lanes bound, global const uint* first_rows, uint first_node,
                        Neighbour worst, local uint* exchange) {
  const bool open = MayImprove(bound, first_rows, first_node + MyLane(), worst);
  const uint least = TeamLeast(open ? (LeadingBits(bound) & -LANES) | MyLane() : NO_LANE, exchange);
  return least == NO_LANE ? NO_LANE : least % LANES;
}

// Sorts up to 2 * LANES entries: each goes after as many as precede it.
INLINE void SortByCounting(LIST_SPACE Neighbour* list, uint size) {
  const bool has_a = MyLane() < size;
  const bool has_b = MyLane() + LANES < size;
  const Neighbour a = list[has_a ? MyLane() : 0];
  const Neighbour b = list[has_b ? MyLane() + LANES : 0];
  uint before_a = 0;
  uint before_b = 0;
  for (uint i = 0; i < size; ++i) {
    before_a += Precedes(list[i], a);
    before_b += Precedes(list[i], b);
  }
  barrier(LIST_FENCE);
  if (has_a) list[before_a] = a;
  if (has_b) list[before_b] = b;
  barrier(LIST_FENCE);
}

// Sorts the first `size` entries.
INLINE void Sort(LIST_SPACE Neighbour* list, uint size) {
  barrier(LIST_FENCE);
#if SHORT_LIST
  SortByCounting(list, size);
#else
  SortNearestFirst(list, size, MyLane(), LANES);
#endif
}

// Appends the `entry` of each work-item that is `wanted`.
INLINE void Append(Shortlist* best, Neighbour entry, bool wanted) {
  const uint votes = TeamBallot(wanted, best->exchange);
  if (wanted) best->list[best->size + VotesBefore(votes)] = entry;
  best->size += popcount(votes);
}

// One entry from each LANES-th of the list, in an order that jumps about.
INLINE Neighbour SampleOf(const Shortlist* best, uint lane) {
  return best->list[mul_hi(lane * 13 << 27, best->size)];
}

// Drops most of what is not among the best k, for a fraction of the cost of a sort. It bisects a
// sample for a new `worst` that leaves few more than k.
INLINE void Thin(Shortlist* best) {
  barrier(LIST_FENCE);
  const uint size = best->size;
  const Neighbour sample = SampleOf(best, MyLane());
  uint kept = size;
  uint open = ~0u;
  do {
    const Neighbour pivot = SampleOf(best, HighestBit(open));
    uint within = 0;
#pragma unroll 4
    for (uint i = MyLane(); i < size; i += LANES) within += !Precedes(pivot, best->list[i]);
    within = TeamTotal(within, best->exchange);
    const bool enough = within >= best->k;
    kept = enough ? within : kept;
    best->worst = Choose(enough, pivot, best->worst);
    open &= TeamBallot(enough ? Precedes(sample, pivot) : Precedes(pivot, sample), best->exchange);
  } while (open != 0 && kept > best->k + best->k / 16);

  best->size = 0;
  uint start = 0;
  do {
    const bool present = start + MyLane() < size;
    const Neighbour entry = present ? best->list[start + MyLane()] : sample;
    barrier(LIST_FENCE);
    Append(best, entry, present && !Precedes(best->worst, entry));
    start += LANES;
  } while (start < size);
}

// Shortens the list, so that it keeps at least k entries and has room for more blocks.
INLINE void Cut(Shortlist* best) {
  best->full = best->room - LANES;
#if !SHORT_LIST
  Thin(best);
#endif
  const bool sorts = SHORT_LIST || best->size > hadd(best->k, best->full);
  Sort(best->list, sorts ? best->size : 0);
  if (!sorts) return;
  best->size = best->k;
  best->worst = best->list[best->k - 1];
}

// Appends the `candidate` of each work-item that `has_one`, if it may be among the best. A list
// that is then full must be cut or finished before it takes more.
INLINE void Consider(Shortlist* best, Neighbour candidate, bool has_one) {
  Append(best, candidate, has_one && Precedes(candidate, best->worst));
}

INLINE void CutIfFull(Shortlist* best) {
  if (best->size >= best->full) Cut(best);
}

INLINE void Offer(Shortlist* best, Lanes sum, global const uint* rows, global const uint* eligible,
                  uint bits) {
  const bool near = sum <= SumOf(best->worst) && bits >> MyLane() & 1 &&
                    MAY_BE_NEIGHBOUR(eligible, rows[MyLane()]);
  Consider(best, MakeNeighbour(sum, near ? rows[MyLane()] : NO_ROW), near);
  CutIfFull(best);
}

// These two are as in shortlist.cl, for a `room` above k + LANES. The caller sets `exchange`.
INLINE Shortlist StartShortlist(LIST_SPACE Neighbour* list, uint room, uint k, Neighbour vacancy) {
  return (Shortlist){list, 0, room, k, 0, SHORT_LIST ? k : room - LANES, vacancy};
}

INLINE void FinishShortlist(Shortlist* best) {
  for (uint i = best->size + MyLane(); i < best->k; i += LANES) best->list[i] = best->worst;
  Sort(best->list, best->size);
}
