// A walk for each work-item, in the GPU shape: the fastest for many queries with few dimensions and
// few neighbours. The query and its best neighbours are in registers; KEPT is at least k.
//
// At each node the walk enters the nearer child and leaves the other's bound on a stack. Neighbours
// in `order` take nearly the same path, so their loads are mostly of the same addresses.

#include "kernels/knn/metrics/report.h"
#include "knn/numbering.cl"
#include "knn/tree/solo_scan.cl"

#define GROUP SOLO_GROUP

typedef struct {
  uint node;
  // Bit i is set if the sibling of the node's ancestor i levels up is still to be visited.
  uint waiting;
  // The bounds of those siblings, by level, GROUP apart.
  local real* stack;
} Path;

// At a leaf, drops the waiting nodes whose bound is above `most`. Once there are k neighbours that
// is most of them, and a warp drops them far faster in step than its work-items would while
// backtracking.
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

// Where a walk leaves its results. Unless `indices` is null, it fills those and `values` as
// ReportAlone of report.cl would, in place of `sums` and `found`.
typedef struct {
  global real* sums;
  global uint* found;
  MergeArguments merge;
  global const uint* origins;
  global const long* ids;
  global real* values;
  global long* indices;
} Results;

// A work-item writes up to this many results at a time. With a large k there is room for few warps,
// so the steps for several results must overlap, with no branch between them. More take
// longer to compile.
#define WRITTEN (KEPT >= 16 ? 8 : 2)
#define FOR_EACH_WRITTEN(j) _Pragma("unroll") for (uint j = 0; j < WRITTEN; ++j)

// These two write the first `count` of WRITTEN values, or all if `count` is larger.
INLINE void PutSums(Results to, const uint* places, real* sums, uint count) {
  if (to.merge.report == kReportRoot) {
    FOR_EACH_WRITTEN(j) sums[j] = Reported(sums[j], kReportRoot);
  } else {
    FOR_EACH_WRITTEN(j) sums[j] = Reported(sums[j], to.merge.report);
  }
  global real* target = to.indices ? to.values + to.merge.values_offset : to.sums;
  FOR_EACH_WRITTEN(j) if (j < count) target[places[j]] = sums[j];
}

INLINE void PutRows(Results to, const uint* places, const uint* rows, uint count) {
  if (!to.indices) {
    FOR_EACH_WRITTEN(j) if (j < count) to.found[places[j]] = rows[j];
    return;
  }
  long indices[WRITTEN];
  if (to.origins || to.ids) {
    FOR_EACH_WRITTEN(j) {
      indices[j] = IndexOfRow(to.merge, to.origins, to.ids, rows[j] == NO_ROW ? 0 : rows[j]);
    }
  } else {
    FOR_EACH_WRITTEN(j) indices[j] = IndexOfRow(to.merge, 0, 0, rows[j]);
  }
  global long* target = to.indices + to.merge.indices_offset;
  FOR_EACH_WRITTEN(j) if (j < count) target[places[j]] = rows[j] == NO_ROW ? -1 : indices[j];
}

// `scratch` holds the stacks and the pending candidates. At the end it holds GROUP * (k | 1) values
// of the results, which go through it so that each query's are written side by side.
kernel GROUP_OF(GROUP) void WalkTree(WALK_PARAMETERS, local real* scratch, MergeArguments merge,
                                     global const uint* origins, global const long* ids,
                                     global real* values, global long* indices) {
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
  local real* after_stacks = scratch + shape.depth * GROUP;
  Pending pending = {after_stacks + me, (local uint*)(after_stacks + (PENDING + 1) * GROUP) + me,
                     0};
  const uint first_leaf = 1u << shape.depth;
  uint visits = 0;
  // What is left of the leaf being scanned.
  Range rest = {0, 0};
  bool at_first_leaf = true;
  for (bool walking = true; walking;) {
    while (path.node != 0 && path.node < first_leaf) {
      visits += 4;
      if (!Descend(&path, query, boxes, first_rows, best[0])) Backtrack(&path, first_rows, best[0]);
    }
    walking = AnyInWarp(path.node != 0);
    // The last round has nothing to scan, and inserts what is still pending.
    bool urgent = !walking && pending.count != 0;
    if (path.node != 0) {
      if (rest.begin >= rest.end) {
        rest = PositionsOf(shape, path.node);
        visits += shape.leaf_size;
      }
      urgent = !ScanRun(rest, query, points, rows, eligible, &pending, best);
      if (!urgent) rest.begin = rest.begin / RUN * RUN + RUN;
    }
    const bool inserted = InsertPending(&pending, urgent, best);
    if (path.node == 0 || rest.begin < rest.end) continue;
    // Single insertions lower the threshold little after the first leaf.
    if (BATCH ? inserted : at_first_leaf) DropFarNodes(&path, shape.depth, SumOf(best[0]));
    at_first_leaf = false;
    Backtrack(&path, first_rows, best[0]);
    if (path.node != 0 && visits > budget) {
      unfinished[atomic_inc(unfinished_count)] = number;
      path.node = 0;
    }
  }

  const Results results = {sums, found, merge, origins, ids, values, indices};
  // With an odd stride, the work-items of a warp write to different banks.
  const uint stride = k | 1;
  // Multiplying by this and dropping 20 bits divides any place of the group's results by k.
  const uint reciprocal = ((1u << 20) + k - 1) / k;
  const uint total = group_count * k;
#define WRITE_RESULTS(type, field, put)                                          \
  barrier(CLK_LOCAL_MEM_FENCE);                                                  \
  _Pragma("unroll") for (uint i = 0; i < KEPT; ++i) {                            \
    if (i < k) ((local type*)scratch)[me * stride + k - 1 - i] = field(best[i]); \
  }                                                                              \
  barrier(CLK_LOCAL_MEM_FENCE);                                                  \
  for (uint start = me; start < total; start += WRITTEN * GROUP) {               \
    type written[WRITTEN];                                                       \
    uint places[WRITTEN];                                                        \
    FOR_EACH_WRITTEN(j) {                                                        \
      const uint i = min(start + j * GROUP, total - 1);                          \
      const uint owner = i * reciprocal >> 20;                                   \
      const uint rank = i - owner * k;                                           \
      written[j] = ((local type*)scratch)[owner * stride + rank];                \
      places[j] = numbers[owner] * k + rank;                                     \
    }                                                                            \
    put(results, places, written, (total - start + GROUP - 1) / GROUP);          \
  }
  WRITE_RESULTS(real, ReportedSum, PutSums)
  WRITE_RESULTS(uint, RowOf, PutRows)
}
