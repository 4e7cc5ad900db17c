// How a group of the GPU shape reads its part: long segments as 16-byte vectors, the rest as
// single elements. Neighbouring work-items read neighbouring bytes, several loads at a time.

#include "histogram/counters.cl"

#define LANES (16 / T_BYTES)
#define VECTORS_IN_FLIGHT 4
#define ELEMENTS_IN_FLIGHT 8

INLINE Bits LaneOf(uint4 vector, uint lane) {
#if T_BYTES == 8
  return lane == 0 ? as_ulong(vector.xy) : as_ulong(vector.zw);
#else
  const uint words[] = {vector.x, vector.y, vector.z, vector.w};
  const uint byte = lane * T_BYTES;
  return words[byte / 4] >> (byte % 4 * 8) & UINT_MAX >> (32 - 8 * T_BYTES);
#endif
}

INLINE uint BaseAt(const Counters* counters, uint position) {
  return BaseOf(counters, HistogramAt(counters->tiling, position), get_local_id(0));
}

// The readers together cover whole turns of the tile's histograms, so each lane of a reader
// belongs to the same histogram in every vector that it reads.
INLINE void CountVectors(const Counters* counters, global const uint4* vectors, uint count,
                         uint position) {
  const uint item = get_local_id(0);
  const uint readers = counters->tiling->vector_readers;
  if (item >= readers) return;
  uint bases[LANES];
  if (counters->tiling->width.value == 1) {
#pragma unroll
    for (uint lane = 0; lane < LANES; ++lane) bases[lane] = BaseOf(counters, 0, item);
  } else {
#pragma unroll
    for (uint lane = 0; lane < LANES; ++lane) {
      bases[lane] = BaseAt(counters, position + item * LANES + lane);
    }
  }
  for (uint first = item; first < count; first += VECTORS_IN_FLIGHT * readers) {
    uint4 loaded[VECTORS_IN_FLIGHT];
#pragma unroll
    for (uint i = 0; i < VECTORS_IN_FLIGHT; ++i) {
      loaded[i] = first + i * readers < count ? vectors[first + i * readers] : 0;
    }
#pragma unroll
    for (uint i = 0; i < VECTORS_IN_FLIGHT; ++i) {
      if (first + i * readers >= count) continue;
#pragma unroll
      for (uint lane = 0; lane < LANES; ++lane) {
        Increment(counters, CounterOf(counters, bases[lane], LaneOf(loaded[i], lane)));
      }
    }
  }
}

// Positions [begin, end) of one segment.
INLINE void CountSegment(const Counters* counters, global const Stored* segment, uint begin,
                         uint end) {
  const uint head = min(end - begin, (uint)(-(size_t)(segment + begin) % 16 / T_BYTES));
  const uint vectors = (end - begin - head) / LANES;
  CountVectors(counters, (global const uint4*)(segment + begin + head), vectors, begin + head);
  const uint item = get_local_id(0);
  const uint position = begin + item + (item < head ? 0 : vectors * LANES);
  if (position < end) {
    Increment(counters, CounterOf(counters, BaseAt(counters, position), segment[position]));
  }
}

INLINE void CountElements(const Counters* counters, const Task* task, global const Stored* tile) {
  const Tiling* tiling = counters->tiling;
  for (uint first = task->begin + get_local_id(0); first < task->end;
       first += ELEMENTS_IN_FLIGHT * GROUP) {
    Bits loaded[ELEMENTS_IN_FLIGHT];
    uint positions[ELEMENTS_IN_FLIGHT];
#pragma unroll
    for (uint i = 0; i < ELEMENTS_IN_FLIGHT; ++i) {
      const uint index = first + i * GROUP;
      const uint offset = SegmentOffset(tiling, Quotient(index, tiling->length));
      positions[i] = index < task->end ? Remainder(index, tiling->length) : task->length;
      loaded[i] = positions[i] < task->length ? tile[offset + positions[i]] : 0;
    }
#pragma unroll
    for (uint i = 0; i < ELEMENTS_IN_FLIGHT; ++i) {
      if (positions[i] >= task->length) continue;
      Increment(counters, CounterOf(counters, BaseAt(counters, positions[i]), loaded[i]));
    }
  }
}

INLINE void CountPart(const Counters* counters, const Task* task, global const Stored* tile) {
#if READ_VECTORS
  const Tiling* tiling = counters->tiling;
  for (uint index = task->begin; index < task->end;) {
    const uint begin = Remainder(index, tiling->length);
    const uint count = min(task->length - begin, task->end - index);
    CountSegment(counters, tile + SegmentOffset(tiling, Quotient(index, tiling->length)), begin,
                 begin + count);
    index += count;
  }
#else
  CountElements(counters, task, tile);
#endif
}
