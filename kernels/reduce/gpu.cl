// Runs `count` tasks of a pass (pass.h), from task `first` on. A task is LANES neighbouring columns
// of one segment, and is one work-item, which reads an aligned packet of each row
// (primitives/view/gpu.cl). Neighbouring work-items read neighbouring packets, and each asks for
// ROWS_IN_FLIGHT of them before it waits for any.
//
// Where the order of the rows does not matter and no columns are folded, a task may have several
// SHARERS instead: work-items of one group, which take its rows in turn.

#include "primitives/view/gpu.cl"
#include "reduce/total.cl"

#define TASKS_PER_GROUP (GROUP_SIZE / SHARERS)
// The work-items that fold one segment. Their number divides the size of a group, and `first`.
#define TEAM (FOLDED_COLUMNS / LANES)

INLINE void CombinePacket(const Packet* packet, TOTAL* totals) {
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    totals[lane] = Combine(totals[lane], TotalOf(LANE_AS(T, packet, lane)));
  }
}

// Combines the packets of `rows` rows, at most ROWS_IN_FLIGHT, into `totals`.
INLINE void CombineRows(global const uchar* input, ulong position, ulong width, uint rows,
                        TOTAL* totals) {
  Packet packets[ROWS_IN_FLIGHT];
#pragma unroll
  for (uint i = 0; i < ROWS_IN_FLIGHT; ++i) {
    // Reading the last row again is quicker than a branch around each load.
    packets[i] = ReadPacket(input, T_BYTES, position + min(i, rows - 1) * width);
  }
#pragma unroll
  for (uint i = 0; i < ROWS_IN_FLIGHT; ++i) {
    if (i < rows) CombinePacket(&packets[i], totals);
  }
}

// Combines the packets at `position`, and at every `width` after it up to `end`, into `totals`.
INLINE void CombineColumns(global const uchar* input, ulong position, ulong end, ulong width,
                           TOTAL* totals) {
  uint rows = position + LANES <= end ? (end - position - LANES) / width + 1 : 0;
#pragma unroll 1
  for (; rows >= ROWS_IN_FLIGHT; rows -= ROWS_IN_FLIGHT, position += ROWS_IN_FLIGHT * width) {
    CombineRows(input, position, width, ROWS_IN_FLIGHT, totals);
  }
  if (rows > 0) CombineRows(input, position, width, rows, totals);
  position += rows * width;
#pragma unroll
  for (int lane = 0; lane < LANES - 1; ++lane) {
    if (position + lane >= end) break;
    totals[lane] = Combine(totals[lane], TotalOf(((global const T*)input)[position + lane]));
  }
}

kernel GROUP_OF(GROUP_SIZE) void Reduce(global const uchar* restrict input, Pass pass, ulong first,
                                        ulong count, global OUT* restrict output) {
  const ulong width = FOLDED_COLUMNS ? FOLDED_COLUMNS : pass.width;
  const uint item = get_local_id(0);
  const ulong tasks_before_group = get_group_id(0) * TASKS_PER_GROUP;
  const ulong task = first + tasks_before_group + item % TASKS_PER_GROUP;
  const ulong column = task * LANES % width;
  const ulong number = task * LANES / width;
  const bool has_task = task < first + count;
  TOTAL totals[2 * LANES];
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) totals[lane] = EmptyTotal();
  if (has_task) {
    const Segment segment = SegmentOf(&pass, number);
    CombineColumns(input, segment.begin + item / TASKS_PER_GROUP * width + column, segment.end,
                   SHARERS * width, totals);
  }

#if FOLDED_COLUMNS
  local TOTAL folded[GROUP_SIZE];
  folded[item] = Fold(totals, LANES);
#pragma unroll
  for (uint step = 1; step < TEAM; step *= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item % (2 * step) == 0) folded[item] = Combine(folded[item], folded[item + step]);
  }
  if (has_task && column == 0) output[number] = OutputOf(folded[item], &pass);
#elif SHARERS > 1
  local TOTAL shares[SHARERS * TASKS_PER_GROUP * LANES];
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) shares[item * LANES + lane] = totals[lane];
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint columns = min(count - tasks_before_group, (ulong)TASKS_PER_GROUP) * LANES;
  for (uint i = item; i < columns; i += GROUP_SIZE) {
    TOTAL total = EmptyTotal();
#pragma unroll
    for (int sharer = 0; sharer < SHARERS; ++sharer) {
      total = Combine(total, shares[sharer * TASKS_PER_GROUP * LANES + i]);
    }
    output[(first + tasks_before_group) * LANES + i] = OutputOf(total, &pass);
  }
#else
  if (!has_task) return;
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    output[number * width + column + lane] = OutputOf(totals[lane], &pass);
  }
#endif
}
