// Steps of a split that all the work-items of a group must take together.

#include "knn/tree/split/arrangement.cl"

// For a long step that several kernels take once for each work-group. A call costs them little,
// and a copy in each would make the first search wait longer for the compiler.
#define COMPILED_ONCE static __attribute__((noinline))

// The total of the `count`s of the work-items before this one. `sums` has room for SUMS_ROOM.
#define SUMS_ROOM (GROUP + GROUP / 16)
COMPILED_ONCE uint TotalBefore(uint count, local uint* sums) {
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
