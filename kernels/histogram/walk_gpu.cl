// How a group of the GPU shape reads its part. Neighbouring work-items read neighbouring aligned
// vectors of 16 bytes, several at a time. With LONG_SPANS the group goes through one span
// after another; otherwise each vector is located by itself.

#include "histogram/counters.cl"

#define LANES (16 / T_BYTES)
#define VECTORS_IN_FLIGHT 4

// Loads a vector that nothing reads again, so that it need not take room in the first-level cache.
// NVIDIA's older GPUs lack the hint.
INLINE uint4 LoadOnce(global const uint4* vector) {
#ifdef NVIDIA_SM80
  uint x, y, z, w;
  __asm__ volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                   : "l"(vector));
  return (uint4)(x, y, z, w);
#else
  return *vector;
#endif
}

INLINE Stored LaneOf(uint4 vector, uint lane) {
#if T_BYTES == 8
  return lane == 0 ? as_ulong(vector.xy) : as_ulong(vector.zw);
#else
  const uint words[] = {vector.x, vector.y, vector.z, vector.w};
  const uint byte = lane * T_BYTES;
  return words[byte / 4] >> (byte % 4 * 8);
#endif
}

INLINE uint BaseAt(const Counters* counters, uint position, uint lane) {
  return BaseOf(counters, HistogramAt(counters->partition, position, lane), get_local_id(0));
}

// Counts the lanes of `vector` from `begin` up to `end`.
INLINE void CountLanes(const Counters* counters, uint4 vector, const uint* bases, int begin,
                       int end) {
  Stored values[LANES];
  uint found[LANES];
  FOR_EACH(lane, LANES) values[lane] = LaneOf(vector, lane);
  FindCounters(counters, values, bases, LANES, found);
  FOR_EACH(lane, LANES) {
    const bool wanted = lane - begin < (uint)(end - begin);
    Increment(counters, wanted ? found[lane] : SpareCounter(counters));
  }
}

INLINE uint4 VectorOrZero(global const uint4* vectors, uint index, uint count) {
  return index < count ? LoadOnce(vectors + index) : 0;
}

// The readers together cover whole cycles of the band's histograms, so each lane of a reader
// belongs to the same histogram in every vector that it reads. `sharers` groups take batches in
// rotation. The next batch is on its way while this one is counted.
INLINE void CountVectors(const Counters* counters, global const uint4* vectors, uint count,
                         uint position, uint sharer, uint sharers) {
  const uint item = get_local_id(0);
  const uint readers = counters->partition->readers;
  if (item >= readers) return;
  uint bases[LANES];
  if (counters->partition->width == 1) {
    FOR_EACH(lane, LANES) bases[lane] = BaseOf(counters, 0, item);
  } else {
    FOR_EACH(lane, LANES) bases[lane] = BaseAt(counters, position + item * LANES, lane);
  }
  const uint batch = VECTORS_IN_FLIGHT * readers;
  uint first = sharer * batch + item;
  uint4 loaded[VECTORS_IN_FLIGHT];
  FOR_EACH(i, VECTORS_IN_FLIGHT) loaded[i] = VectorOrZero(vectors, first + i * readers, count);
  for (; first < count; first += sharers * batch) {
    FOR_EACH(i, VECTORS_IN_FLIGHT) {
      const uint index = first + i * readers;
      const uint4 vector = loaded[i];
      loaded[i] = VectorOrZero(vectors, index + sharers * batch, count);
      if (index < count) CountLanes(counters, vector, bases, 0, LANES);
    }
  }
}

// Where all groups read one span together, asks for this group's first batch, so that memory is
// busy while the group sets up its counters.
INLINE void PrefetchFirstBatch(const Partition* partition, global const Stored* box) {
#ifdef NVIDIA_PTX
  if (!LONG_SPANS || get_num_groups(0) != partition->parts.value || partition->span_rank > 0)
    return;
  const uint first = get_global_id(0) * VECTORS_IN_FLIGHT * LANES;
  if (first < partition->extent) __asm__ volatile("prefetch.global.L2 [%0];" ::"l"(box + first));
#endif
}

// Positions [begin, end) of one span.
INLINE void CountSpan(const Counters* counters, global const Stored* span, uint begin, uint end,
                      uint sharer, uint sharers) {
  const uint head = min(end - begin, (uint)(-(size_t)(span + begin) % 16 / T_BYTES));
  const uint vectors = (end - begin - head) / LANES;
  CountVectors(counters, (global const uint4*)(span + begin + head), vectors, begin + head, sharer,
               sharers);
  const uint item = get_local_id(0);
  const uint position = begin + item + (item < head ? 0 : vectors * LANES);
  if (sharer == 0 && position < end) {
    CountOne(counters, span[position], BaseAt(counters, position, 0));
  }
}

// The groups of a band that is a single span read it together, from front to back, which memory
// serves a little faster than a separate stream for each.
INLINE void CountLongSpans(const Counters* counters, const Task* task, global const Stored* band) {
  const Partition* partition = counters->partition;
  const bool together = partition->span_rank == 0;
  const uint end = together ? partition->extent : task->end;
  for (uint index = together ? 0 : task->begin; index < end;) {
    const uint position = Remainder(index, partition->length);
    const uint count = min(task->length - position, end - index);
    CountSpan(counters, band + SpanOffset(partition, Quotient(index, partition->length)), position,
              position + count, together ? task->part : 0, together ? partition->parts.value : 1);
    index += count;
  }
}

// The groups of a band take batches of its vectors in rotation. A vector may stick out of its
// span at either end.
INLINE void CountShortSpans(const Counters* counters, const Task* task, global const Stored* band) {
  const Partition* partition = counters->partition;
  const int length = task->length;
  const uint count = Quotient(partition->extent, partition->length) * partition->vectors.value;
  const uint batch = VECTORS_IN_FLIGHT * GROUP;
  for (uint first = task->part * batch + get_local_id(0); first < count;
       first += partition->parts.value * batch) {
    int positions[VECTORS_IN_FLIGHT];
    uint4 loaded[VECTORS_IN_FLIGHT];
    FOR_EACH(i, VECTORS_IN_FLIGHT) {
      const uint index = first + i * GROUP;
      global const Stored* span = band + SpanOffset(partition, Quotient(index, partition->vectors));
      const int position =
          Remainder(index, partition->vectors) * LANES - (uint)(size_t)span % 16 / T_BYTES;
      positions[i] = index < count ? position : length;
      loaded[i] = positions[i] < length ? *(global const uint4*)(span + position) : 0;
    }
    FOR_EACH(i, VECTORS_IN_FLIGHT) {
      if (positions[i] >= length) continue;
      // Whole cycles later, so that it is not negative.
      const uint position = positions[i] + LANES * partition->cycle.value;
      uint bases[LANES];
      FOR_EACH(lane, LANES) bases[lane] = BaseAt(counters, position, lane);
      CountLanes(counters, loaded[i], bases, -positions[i], length - positions[i]);
    }
  }
}

INLINE void CountPart(const Counters* counters, const Task* task, global const Stored* band) {
  if (LONG_SPANS) {
    CountLongSpans(counters, task, band);
  } else {
    CountShortSpans(counters, task, band);
  }
}
