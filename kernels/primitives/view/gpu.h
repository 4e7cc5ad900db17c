// What the host tells the kernels that read views in the GPU shape: see offsets.cl.
#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve)

// One less than the most axes of a tensor, and the most that a work-item reads as one packet.
enum { kMaxCarries = 7, kMaxPacketBytes = 32 };

// A carry happens where an axis runs out and the next outer one advances, as in counting.
SHARED_STRUCT(Carry) {
  // The number of positions between carries: at least 2.
  uint64_t period;
  int64_t jump;
  // position / period is mul_hi(position, reciprocal) >> shift.
  uint64_t reciprocal;
  uint64_t shift;
  // Hexadecimal digit i is i / period + 1: the count of carries i positions after one.
  uint64_t ramp;
};

SHARED_STRUCT(GpuView) {
  int64_t origin;
  int64_t step;
  int64_t carries;
  // Innermost first, so each period is a multiple of the last. If `step` is 0, the first jump is 1.
  Carry carry[kMaxCarries];
  // Between two of these, positions that are a tile's spacing apart have the same offset.
  Carry repeat;
};

// The positions [begin, end) that one launch fills. A work-item fills `depth` packets, which start
// `spacing.period` positions apart.
SHARED_STRUCT(GpuTile) {
  int64_t begin;
  int64_t end;
  int64_t depth;
  Carry spacing;
};

END_SHARED
