// Runs `count` tasks of a pass (pass.h), from task `first` on. A task is LANES neighbouring columns
// of one segment, and is one work-item, which reads an aligned packet of each row
// (primitives/view/gpu.cl). Neighbouring work-items read neighbouring packets.

#include "primitives/view/gpu.cl"
#include "reduce/total.cl"

#define ROWS_IN_FLIGHT 8
// The work-items that fold one segment. Their number divides the size of a group, and `first`.
#define TEAM (FOLDED_COLUMNS / LANES)

INLINE void CombinePacket(const Packet* packet, TOTAL* totals) {
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    totals[lane] = Combine(totals[lane], TotalOf(LANE_AS(T, packet, lane)));
  }
}

// Combines the packets at `position`, and at every `width` after it up to `end`, into `totals`.
INLINE void CombineColumns(global const uchar* input, ulong position, ulong end, ulong width,
                           TOTAL* totals) {
  for (; position + (ROWS_IN_FLIGHT - 1) * width + LANES <= end;
       position += ROWS_IN_FLIGHT * width) {
    Packet packets[ROWS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < ROWS_IN_FLIGHT; ++i) {
      packets[i] = ReadPacket(input, T_BYTES, position + i * width);
    }
#pragma unroll
    for (int i = 0; i < ROWS_IN_FLIGHT; ++i) CombinePacket(&packets[i], totals);
  }
  for (; position + LANES <= end; position += width) {
    const Packet packet = ReadPacket(input, T_BYTES, position);
    CombinePacket(&packet, totals);
  }
#pragma unroll
  for (int lane = 0; lane < LANES - 1; ++lane) {
    if (position + lane >= end) break;
    totals[lane] = Combine(totals[lane], TotalOf(((global const T*)input)[position + lane]));
  }
}

kernel GROUP_OF(GROUP_SIZE) void Reduce(global const uchar* restrict input, Pass pass, ulong first,
                                        ulong count, global OUT* restrict output) {
  const ulong width = FOLDED_COLUMNS ? FOLDED_COLUMNS : pass.width;
  const ulong column = (first + get_global_id(0)) * LANES % width;
  const ulong number = (first + get_global_id(0)) * LANES / width;
  const bool has_task = get_global_id(0) < count;
  TOTAL totals[2 * LANES];
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) totals[lane] = EmptyTotal();
  if (has_task) {
    const Segment segment = SegmentOf(&pass, number);
    CombineColumns(input, segment.begin + column, segment.end, width, totals);
  }

#if FOLDED_COLUMNS
  local TOTAL folded[GROUP_SIZE];
  const uint item = get_local_id(0);
  folded[item] = Fold(totals, LANES);
#pragma unroll
  for (uint step = 1; step < TEAM; step *= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item % (2 * step) == 0) folded[item] = Combine(folded[item], folded[item + step]);
  }
  if (has_task && column == 0) output[number] = OutputOf(folded[item], &pass);
#else
  if (!has_task) return;
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    output[number * width + column + lane] = OutputOf(totals[lane], &pass);
  }
#endif
}
