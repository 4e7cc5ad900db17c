// How the one work-item of the CPU shape reads its part: in blocks, each of whole cycles of the
// band's histograms, so that element i of every block has the same base counter. A first loop,
// which the compiler vectorises, finds each element's counter, and a second increments them.

#include "histogram/counters.cl"

// The elements after which the band's histograms repeat.
INLINE uint CycleOf(const Partition* partition, const Task* task) {
  return task->width == 1 ? 1 : task->width * partition->run;
}

INLINE void CountBlock(const Counters* counters, const uint* bases, const Stored* block,
                       uint count) {
  uint found[BLOCK];
  FindCounters(counters, block, bases, count, found);
#pragma unroll 8
  for (uint i = 0; i < count; ++i) Increment(counters, found[i]);
}

// Values that are their own keys need no first loop, if they are evenly spaced and a `batch` of up
// to 8 is whole cycles: then the bases stay in registers.
INLINE void CountValues(const Counters* counters, const Task* task, global const Stored* band,
                        size_t stride, uint batch) {
  uint bases[8];
#pragma unroll
  for (uint i = 0; i < 8; ++i)
    bases[i] = BaseOf(counters, HistogramAt(counters->partition, 0, i), i);
  size_t index = task->begin;
  for (; index + batch <= task->end; index += batch) {
#pragma unroll
    for (uint i = 0; i < 8; ++i) {
      if (i < batch) CountOne(counters, band[(index + i) * stride], bases[i]);
    }
  }
  for (; index < task->end; ++index) {
    CountOne(counters, band[index * stride],
             BaseOf(counters, HistogramAt(counters->partition, index, 0), 0));
  }
}

// A block is a piece of a long span, or as many whole short ones as fit.
INLINE void CountBlocks(const Counters* counters, const Task* task, global const Stored* band) {
  const Partition* partition = counters->partition;
  const uint length = partition->length.value;
  const uint cycle = CycleOf(partition, task);
  const uint piece = length <= BLOCK ? task->length : BLOCK - BLOCK % cycle;
  uint bases[BLOCK];
  const uint step = UINT_MAX / cycle + 1;
  for (uint i = 0; i < min((uint)BLOCK, task->end - task->begin); ++i) {
    bases[i] = BaseOf(counters, HistogramInCycle(i, step, task->width), i);
  }
  uint span = Quotient(task->begin, partition->length);
  uint position = Remainder(task->begin, partition->length);
  for (uint index = task->begin; index < task->end;) {
    Stored block[BLOCK];
    uint count = 0;
    while (index < task->end && count + piece <= BLOCK) {
      global const Stored* source = band + SpanOffset(partition, span) + position;
      const uint taken = min(min(piece, task->length - position), task->end - index);
      for (uint i = 0; i < taken; ++i) block[count + i] = source[i];
      count += taken;
      index += taken;
      position += taken;
      if (position < task->length) continue;
      index += length - task->length;
      position = 0;
      ++span;
    }
    CountBlock(counters, bases, block, count);
  }
}

INLINE void CountPart(const Counters* counters, const Task* task, global const Stored* band) {
  const Partition* partition = counters->partition;
  const bool contiguous = BY_VALUE && partition->span_rank == 0 && task->width == partition->width;
  if (contiguous && 8 % CycleOf(partition, task) == 0) {
    CountValues(counters, task, band, 1, 8);
  } else if (contiguous && 6 % CycleOf(partition, task) == 0) {
    CountValues(counters, task, band, 1, 6);
  } else if (BY_VALUE && partition->span_rank == 1 && partition->length.value == 1) {
    CountValues(counters, task, band, partition->span_axes[0].stride, 8);
  } else {
    CountBlocks(counters, task, band);
  }
}
