// A walk for each work-item, in the GPU shape: the fastest for many queries with few dimensions and
// few neighbours. The query and its best neighbours are in registers; KEPT is at least k.
//
// At each node the walk enters the nearer child and leaves the other's bound on a stack. Neighbours
// in `order` take nearly the same path, so their loads are mostly of the same addresses.

#include "knn/tree/walk.cl"

#define GROUP 64
// How many points are compared before any is inserted.
#define RUN 16

typedef struct {
  uint node;
  // Bit i is set if the sibling of the node's ancestor i levels up is still to be visited.
  uint waiting;
  // The bounds of those siblings, by level, GROUP apart.
  local real* stack;
} Path;

// Shifts `bits` left, and sets the lowest bit if `sum` is above `most`.
INLINE uint AppendIsBeyond(uint bits, real sum, real most) {
#if defined(NVIDIA_PTX)
  // Shifting in the sign of the difference is cheaper than comparing.
  __asm__("shf.l.wrap.b32 %0, %1, %0, 1;" : "+r"(bits) : "r"(LeadingBits(most - sum)));
  return bits;
#else
  return 2 * bits + (sum > most);
#endif
}

// At a leaf, drops the waiting nodes whose bound is above `most`. After the first leaf that is most
// of them, and a warp drops them far faster in step than its work-items would while backtracking.
INLINE void DropFarNodes(Path* path, uint depth, real most) {
  uint beyond = 0;
  for (uint level = 0; level < depth; ++level) {
    beyond = AppendIsBeyond(beyond, path->stack[level * GROUP], most);
  }
  path->waiting &= ~beyond;
}

// Moves to the deepest waiting node that is still worth a visit, or to 0.
INLINE void Backtrack(Path* path, global const uint* first_rows, Neighbour worst) {
  while (path->waiting != 0) {
    const uint up = HighestBit(path->waiting & -path->waiting);
    path->node = (path->node >> up) ^ 1;
    path->waiting = (path->waiting >> up) ^ 1;
    const real bound = path->stack[(LevelOf(path->node) - 1) * GROUP];
    if (MayImprove(bound, first_rows, path->node, worst)) return;
  }
  path->node = 0;
}

// Moves to the nearer child, and says whether it is worth a visit.
INLINE bool Descend(Path* path, const Coordinate* query, global const real2* boxes,
                    global const uint* first_rows, Neighbour worst) {
  global const real4* pair = (global const real4*)(boxes + SlotOf(2 * path->node, 0, DIMS));
  real2 bounds = 0;
#pragma unroll
  for (uint axis = 0; axis < DIMS; ++axis) {
    const real4 sides = pair[axis * LANES / 2];
    bounds = ADD_GAP(2, bounds, query[axis], sides.even, sides.odd);
  }
  bounds = LOWER_BOUND(bounds, DIMS);
  const real farther = max(bounds.x, bounds.y);
  path->stack[LevelOf(path->node) * GROUP] = farther;
  path->node = 2 * path->node + (bounds.y < bounds.x);
  path->waiting = 2 * path->waiting + (farther <= SumOf(worst));
  return MayImprove(min(bounds.x, bounds.y), first_rows, path->node, worst);
}

// Which of the RUN points from position `start` have a sum of at most `most`, as bits.
INLINE uint BitsOfNear(const Coordinate* query, global const real* points, uint start, real most) {
  global const real4* fours = (global const real4*)(points + SlotOf(start, 0, DIMS));
  uint beyond = 0;
#pragma unroll
  for (int i = RUN / 4 - 1; i >= 0; --i) {
    real4 sums = 0;
#pragma unroll
    for (uint axis = 0; axis < DIMS; ++axis) {
      sums = ADD_TERM(4, sums, query[axis], fours[axis * LANES / 4 + i]);
    }
    beyond = AppendIsBeyond(beyond, sums.w, most);
    beyond = AppendIsBeyond(beyond, sums.z, most);
    beyond = AppendIsBeyond(beyond, sums.y, most);
    beyond = AppendIsBeyond(beyond, sums.x, most);
  }
  return ~beyond;
}

// `changes` ? (`first` ? a : b) : `old`.
INLINE Neighbour ChooseIf(uint changes, uint first, Neighbour a, Neighbour b, Neighbour old) {
#if defined(NVIDIA_PTX) && REAL_BYTES == 4
  // One predicated selection, where the compiler makes two.
  __asm__(
      "{ .reg .pred p, q; setp.ne.u32 p, %1, 0; setp.ne.u32 q, %2, 0; @p selp.b64 %0, %3, %4, q; }"
      : "+l"(old)
      : "r"(changes), "r"(first), "l"(a), "l"(b));
  return old;
#else
  return changes ? (first ? a : b) : old;
#endif
}

// Inserts `candidate` if it is among the best. `best` has the worst first, and its k neighbours are
// followed by entries that nothing precedes.
INLINE void Insert(Neighbour* best, Neighbour candidate) {
  bool displaces = Precedes(candidate, best[0]);
#pragma unroll
  for (uint i = 0; i + 1 < KEPT; ++i) {
    const bool displaces_next = Precedes(candidate, best[i + 1]);
    best[i] = ChooseIf(displaces, displaces_next, best[i + 1], candidate, best[i]);
    displaces = displaces_next;
  }
  if (displaces) best[KEPT - 1] = candidate;
}

// A warp pays for an insertion whenever one of its work-items makes one. Finding the candidates
// first lets all of them insert at the same time.
INLINE void ScanLeaf(Range leaf, const Coordinate* query, global const real* points,
                     global const uint* rows, global const uint* eligible, Neighbour* best) {
  for (uint start = leaf.begin / RUN * RUN; start < leaf.end; start += RUN) {
    uint bits = BitsOfNear(query, points, start, SumOf(best[0])) & BitsWithin(leaf, start, RUN);
    while (bits != 0) {
      const uint bit = HighestBit(bits);
      bits ^= 1u << bit;
      if (!MAY_BE_NEIGHBOUR(eligible, rows[start + bit])) continue;
      global const real* point = points + SlotOf(start, 0, DIMS) + bit;
      real sum = 0;
#pragma unroll
      for (uint axis = 0; axis < DIMS; ++axis) {
        sum = ADD_TERM(SCALAR, sum, query[axis], point[axis * LANES]);
      }
      Insert(best, MakeNeighbour(sum, rows[start + bit]));
    }
  }
}

// `scratch` has GROUP * max(depth, k) values: the stacks, and then the results, which go through it
// so that each query's are written side by side.
kernel GROUP_OF(GROUP) void WalkTree(WALK_PARAMETERS, local real* scratch) {
  local uint numbers[GROUP];
  const uint me = get_local_id(0);
  const uint group_start = get_group_id(0) * GROUP;
  const uint group_count = min(count - group_start, (uint)GROUP);
  const uint place = first + group_start + min(me, group_count - 1);
  const uint number = order ? order[place] : place;
  numbers[me] = number;

  Coordinate query[DIMS];
#pragma unroll
  for (uint axis = 0; axis < DIMS; ++axis) query[axis] = queries[(size_t)number * DIMS + axis];
  Neighbour best[KEPT];
  const Neighbour vacancy = Vacancy(limit, limits, number);
#pragma unroll
  for (uint i = 0; i < KEPT; ++i) best[i] = i < k ? vacancy : MakeNeighbour(0, 0);

  Path path = {me < group_count, 0, scratch + me};
  const uint first_leaf = 1u << shape.depth;
  uint visits = 0;
  for (uint leaves = 0; path.node != 0 && visits <= budget; ++leaves) {
    while (path.node != 0 && path.node < first_leaf) {
      visits += 4;
      if (!Descend(&path, query, boxes, first_rows, best[0])) Backtrack(&path, first_rows, best[0]);
    }
    if (path.node == 0) break;
    visits += shape.leaf_size;
    ScanLeaf(PositionsOf(shape, path.node), query, points, rows, eligible, best);
    if (leaves == 0) DropFarNodes(&path, shape.depth, SumOf(best[0]));
    Backtrack(&path, first_rows, best[0]);
  }
  if (path.node != 0) unfinished[atomic_inc(unfinished_count)] = number;

#define WRITE_RESULTS(type, field, target)                                  \
  barrier(CLK_LOCAL_MEM_FENCE);                                             \
  _Pragma("unroll") for (uint i = 0; i < KEPT; ++i) {                       \
    if (i < k) ((local type*)scratch)[me * k + k - 1 - i] = field(best[i]); \
  }                                                                         \
  barrier(CLK_LOCAL_MEM_FENCE);                                             \
  for (uint i = me; i < group_count * k; i += GROUP) {                      \
    target[(size_t)numbers[i / k] * k + i % k] = ((local type*)scratch)[i]; \
  }
  WRITE_RESULTS(real, ReportedSum, sums)
  WRITE_RESULTS(uint, RowOf, found)
}
