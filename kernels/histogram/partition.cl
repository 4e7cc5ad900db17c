// Finds what a work-group does. partition.h explains the terms.

#include "histogram/divisor.cl"

// What one work-group does.
typedef struct {
  uint band;
  // Of the band's first element and first histogram, within the box.
  uint offset;
  uint histogram;
  // The last band across may be narrower than the others; the ends of its spans are not read.
  uint width;
  uint length;
  uint part;
  uint begin;
  uint end;
  uint window;
} Task;

// The element offset (x) and histogram (y) of the place that `index` has in row-major order.
INLINE uint2 Locate(const WalkedAxis* axes, uint max_rank, uint rank, uint index) {
  uint2 place = 0;
#pragma unroll
  for (uint i = 0; i < max_rank; ++i) {
    if (i < rank) {
      const uint outer = i + 1 < rank ? Quotient(index, axes[i].size) : 0;
      place +=
          (index - outer * axes[i].size.value) * (uint2)(axes[i].stride, axes[i].histogram_stride);
      index = outer;
    }
  }
  return place;
}

INLINE uint SpanOffset(const Partition* partition, uint span) {
  return Locate(partition->span_axes, kMaxSpanAxes, partition->span_rank, span).x;
}

// position / run % width, where `step` is 2^32 / (run * width) rounded up. The first product is the
// fraction of a cycle, which wraps around by itself. Exact while position * run * width < 2^32.
INLINE uint HistogramInCycle(uint position, uint step, uint width) {
  return mul_hi(position * step, width);
}

// The histogram of `position + ahead`, for a small `ahead`.
INLINE uint HistogramAt(const Partition* partition, uint position, uint ahead) {
  return HistogramInCycle(Remainder(position, partition->cycle) + ahead, partition->cycle_step,
                          partition->width);
}

// Groups with neighbouring numbers run at the same time and meet in the device's cache. They are
// those that read the same or neighbouring bytes or, if `by_output`, that add to the same outputs.
INLINE Task TaskOf(const Partition* partition, uint group, bool by_output) {
  Task task;
  if (by_output) task.part = TakeDigit(&group, partition->parts);
  task.window = TakeDigit(&group, partition->windows);
  task.band = TakeDigit(&group, partition->bands);
  if (!by_output) task.part = group;
  const uint2 place = Locate(partition->band_axes, kMaxBandAxes, partition->band_rank, task.band);
  const uint before = Remainder(task.band, partition->band_axes[0].size) * partition->width;
  task.offset = place.x;
  task.histogram = place.y;
  task.width = min(partition->width, partition->across - before);
  task.length = partition->length.value - (partition->width - task.width) * partition->run;
  task.begin = task.part * partition->share;
  task.end = task.begin + min(partition->share, partition->extent - task.begin);
  return task;
}
