// How a group of the GPU shape reads its part. Neighbouring work-items read neighbouring bytes,
// several loads at a time. READING is one of:
//
//   kVectors   Long segments, 16 bytes at a time.
//   kColumns   Many evenly spaced segments: a work-item stays at one position and goes down them.
//   kRow       One segment, by single elements.
//   kAnything  Single elements, each located by itself.

#include "histogram/counters.cl"

enum { kVectors, kColumns, kRow, kAnything };

#define LANES (16 / T_BYTES)
#define VECTORS_IN_FLIGHT 4
#define ELEMENTS_IN_FLIGHT 8

INLINE Stored LaneOf(uint4 vector, uint lane) {
#if T_BYTES == 8
  return lane == 0 ? as_ulong(vector.xy) : as_ulong(vector.zw);
#else
  const uint words[] = {vector.x, vector.y, vector.z, vector.w};
  const uint byte = lane * T_BYTES;
  return words[byte / 4] >> (byte % 4 * 8);
#endif
}

INLINE uint BaseAt(const Counters* counters, uint position) {
  return BaseOf(counters, HistogramAt(counters->tiling, position), get_local_id(0));
}

// The readers together cover whole turns of the tile's histograms, so each lane of a reader
// belongs to the same histogram in every vector that it reads. `sharers` groups take batches in
// rotation.
INLINE void CountVectors(const Counters* counters, global const uint4* vectors, uint count,
                         uint position, uint sharer, uint sharers) {
  const uint item = get_local_id(0);
  const uint readers = counters->tiling->readers;
  if (item >= readers) return;
  uint bases[LANES];
  if (counters->tiling->width.value == 1) {
    FOR_EACH(lane, LANES) bases[lane] = BaseOf(counters, 0, item);
  } else {
    FOR_EACH(lane, LANES) bases[lane] = BaseAt(counters, position + item * LANES + lane);
  }
  const uint batch = VECTORS_IN_FLIGHT * readers;
  for (uint first = sharer * batch + item; first < count; first += sharers * batch) {
    uint4 loaded[VECTORS_IN_FLIGHT];
    FOR_EACH(i, VECTORS_IN_FLIGHT) {
      loaded[i] = first + i * readers < count ? vectors[first + i * readers] : 0;
    }
    FOR_EACH(i, VECTORS_IN_FLIGHT) {
      if (first + i * readers >= count) continue;
      Stored values[LANES];
      uint found[LANES];
      FOR_EACH(lane, LANES) values[lane] = LaneOf(loaded[i], lane);
      FindCounters(counters, values, bases, LANES, found);
      FOR_EACH(lane, LANES) Increment(counters, found[lane]);
    }
  }
}

// Where all groups read one segment together, asks for this group's first batch, so that memory is
// busy while the group sets up its counters.
INLINE void PrefetchFirstBatch(const Tiling* tiling, global const Stored* box) {
#ifdef NVIDIA_PTX
  if (READING != kVectors || get_num_groups(0) != tiling->parts || tiling->segment_rank > 0) return;
  const uint first = get_global_id(0) * VECTORS_IN_FLIGHT * LANES;
  if (first < tiling->extent) __asm__ volatile("prefetch.global.L2 [%0];" ::"l"(box + first));
#endif
}

// Positions [begin, end) of one segment.
INLINE void CountSegment(const Counters* counters, global const Stored* segment, uint begin,
                         uint end, uint sharer, uint sharers) {
  const uint head = min(end - begin, (uint)(-(size_t)(segment + begin) % 16 / T_BYTES));
  const uint vectors = (end - begin - head) / LANES;
  CountVectors(counters, (global const uint4*)(segment + begin + head), vectors, begin + head,
               sharer, sharers);
  const uint item = get_local_id(0);
  const uint position = begin + item + (item < head ? 0 : vectors * LANES);
  if (sharer == 0 && position < end)
    CountOne(counters, segment[position], BaseAt(counters, position));
}

// The groups of a tile that is a single segment read it together, from front to back, which memory
// serves a little faster than a separate stream for each.
INLINE void CountSegments(const Counters* counters, const Task* task, global const Stored* tile) {
  const Tiling* tiling = counters->tiling;
  const bool together = tiling->segment_rank == 0;
  const uint end = together ? tiling->extent : task->end;
  for (uint index = together ? 0 : task->begin; index < end;) {
    const uint position = Remainder(index, tiling->length);
    const uint count = min(task->length - position, end - index);
    CountSegment(counters, tile + SegmentOffset(tiling, Quotient(index, tiling->length)), position,
                 position + count, together ? task->part : 0, together ? tiling->parts : 1);
    index += count;
  }
}

INLINE void CountPresent(const Counters* counters, const Stored* values, const uint* bases,
                         const bool* present) {
  uint found[ELEMENTS_IN_FLIGHT];
  FindCounters(counters, values, bases, ELEMENTS_IN_FLIGHT, found);
  FOR_EACH(i, ELEMENTS_IN_FLIGHT) {
    if (present[i]) Increment(counters, found[i]);
  }
}

// The readers cover whole segments, and so does the part.
INLINE void CountColumns(const Counters* counters, const Task* task, global const Stored* tile) {
  const Tiling* tiling = counters->tiling;
  const uint item = get_local_id(0);
  const uint position = Remainder(item, tiling->length);
  if (item >= tiling->readers || position >= task->length) return;
  const uint stride = tiling->segment_axes[0].stride;
  const uint step = Quotient(tiling->readers, tiling->length);
  const uint end = Quotient(task->end, tiling->length);
  uint bases[ELEMENTS_IN_FLIGHT];
  FOR_EACH(i, ELEMENTS_IN_FLIGHT) bases[i] = BaseAt(counters, position);
  for (uint first = Quotient(task->begin + item, tiling->length); first < end;
       first += ELEMENTS_IN_FLIGHT * step) {
    Stored values[ELEMENTS_IN_FLIGHT];
    bool present[ELEMENTS_IN_FLIGHT];
    FOR_EACH(i, ELEMENTS_IN_FLIGHT) {
      present[i] = first + i * step < end;
      values[i] = present[i] ? tile[(first + i * step) * stride + position] : 0;
    }
    CountPresent(counters, values, bases, present);
  }
}

INLINE void CountElements(const Counters* counters, const Task* task, global const Stored* tile) {
  const Tiling* tiling = counters->tiling;
  for (uint first = task->begin + get_local_id(0); first < task->end;
       first += ELEMENTS_IN_FLIGHT * GROUP) {
    Stored values[ELEMENTS_IN_FLIGHT];
    uint bases[ELEMENTS_IN_FLIGHT];
    bool present[ELEMENTS_IN_FLIGHT];
    FOR_EACH(i, ELEMENTS_IN_FLIGHT) {
      const uint index = first + i * GROUP;
      const uint offset =
          READING == kRow ? 0 : SegmentOffset(tiling, Quotient(index, tiling->length));
      const uint position = READING == kRow ? index : Remainder(index, tiling->length);
      present[i] = index < task->end && position < task->length;
      values[i] = present[i] ? tile[offset + position] : 0;
      bases[i] = BaseAt(counters, position);
    }
    CountPresent(counters, values, bases, present);
  }
}

INLINE void CountPart(const Counters* counters, const Task* task, global const Stored* tile) {
  if (READING == kVectors) {
    CountSegments(counters, task, tile);
  } else if (READING == kColumns) {
    CountColumns(counters, task, tile);
  } else {
    CountElements(counters, task, tile);
  }
}
