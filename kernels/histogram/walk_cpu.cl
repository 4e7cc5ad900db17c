// How the one work-item of the CPU shape reads its part: in blocks, each of whole turns of the
// tile's histograms, so that element i of every block has the same base counter. A first loop,
// which the compiler vectorises, finds each element's counter, and a second increments them.

#include "histogram/counters.cl"

INLINE void CountBlock(const Counters* counters, const uint* bases, const Stored* block,
                       uint count) {
  uint found[BLOCK];
  FindCounters(counters, block, bases, count, found);
#pragma unroll 8
  for (uint i = 0; i < count; ++i) Increment(counters, found[i]);
}

// Evenly spaced values of a single histogram are their own keys, and need no first loop.
INLINE void CountValues(const Counters* counters, const Task* task, global const Stored* tile,
                        size_t stride) {
  size_t index = task->begin;
  for (; index + 8 <= task->end; index += 8) {
#pragma unroll
    for (uint i = 0; i < 8; ++i)
      CountOne(counters, tile[(index + i) * stride], BaseOf(counters, 0, i));
  }
  for (; index < task->end; ++index)
    CountOne(counters, tile[index * stride], BaseOf(counters, 0, 0));
}

INLINE void FindBases(const Counters* counters, const Task* task, uint* bases) {
  const uint count = min((uint)BLOCK, task->end - task->begin);
  uint histogram = 0;
  uint in_run = 0;
  for (uint i = 0; i < count; ++i) {
    bases[i] = BaseOf(counters, histogram, i);
    if (++in_run < counters->tiling->run.value) continue;
    in_run = 0;
    histogram = histogram + 1 < task->width ? histogram + 1 : 0;
  }
}

// A block is a piece of a long segment, or as many whole short ones as fit.
INLINE void CountBlocks(const Counters* counters, const Task* task, global const Stored* tile) {
  const Tiling* tiling = counters->tiling;
  const uint length = tiling->length.value;
  const uint turn = task->width == 1 ? 1 : task->width * tiling->run.value;
  const uint piece = length <= BLOCK ? task->length : BLOCK - BLOCK % turn;
  uint bases[BLOCK];
  FindBases(counters, task, bases);
  uint segment = Quotient(task->begin, tiling->length);
  uint position = Remainder(task->begin, tiling->length);
  for (uint index = task->begin; index < task->end;) {
    Stored block[BLOCK];
    uint count = 0;
    while (index < task->end && count + piece <= BLOCK) {
      global const Stored* source = tile + SegmentOffset(tiling, segment) + position;
      const uint taken = min(min(piece, task->length - position), task->end - index);
      for (uint i = 0; i < taken; ++i) block[count + i] = source[i];
      count += taken;
      index += taken;
      position += taken;
      if (position < task->length) continue;
      index += length - task->length;
      position = 0;
      ++segment;
    }
    CountBlock(counters, bases, block, count);
  }
}

INLINE void CountPart(const Counters* counters, const Task* task, global const Stored* tile) {
  const Tiling* tiling = counters->tiling;
  if (BY_VALUE && tiling->segment_rank == 0 && tiling->width.value == 1) {
    CountValues(counters, task, tile, 1);
  } else if (BY_VALUE && tiling->segment_rank == 1 && tiling->length.value == 1) {
    CountValues(counters, task, tile, tiling->segment_axes[0].stride);
  } else {
    CountBlocks(counters, task, tile);
  }
}
