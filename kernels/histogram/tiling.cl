// How a box of the input is divided among work-groups.
//
// A tile is up to `width` histograms that lie side by side on the innermost kept axis. Its
// elements are segments of `length` consecutive elements, and position p of a segment belongs to
// the tile's histogram p / run % width. Laid end to end, the segments are cut into parts of
// `share` elements. A work-group counts one part of one tile, for one window of the counters.
// A box has at most 2^30 elements, so that all of this fits 32 bits.
//
// The twins of the structs are in server/ops/histogram/plan.h.

#include "histogram/divisor.cl"

#define MAX_TILE_AXES 8
#define MAX_SEGMENT_AXES 4

typedef struct {
  Divisor size;
  uint stride;
  uint histogram_stride;
} WalkedAxis;

typedef struct {
  // Innermost first. The first tile axis steps by whole tiles.
  WalkedAxis tile_axes[MAX_TILE_AXES];
  WalkedAxis segment_axes[MAX_SEGMENT_AXES];
  uint tile_rank;
  uint segment_rank;
  Divisor tiles;
  // The size of the innermost kept axis, and how far apart its histograms are in the output.
  uint across;
  uint histogram_stride;
  Divisor width;
  Divisor run;
  Divisor length;
  // Segments times `length`.
  uint extent;
  uint share;
  uint parts;
  // GPU shape: how many work-items of a group read.
  uint readers;
  // The layout of the counters: see counters.cl.
  Divisor pitch;
  uint copies;
  Divisor windows;
  uint window_size;
} Tiling;

// What one work-group does.
typedef struct {
  // Of the tile's first element and first histogram, within the box.
  uint offset;
  uint histogram;
  // The last tile across may be narrower than the others; the ends of its segments are not read.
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

INLINE uint SegmentOffset(const Tiling* tiling, uint segment) {
  return Locate(tiling->segment_axes, MAX_SEGMENT_AXES, tiling->segment_rank, segment).x;
}

INLINE uint HistogramAt(const Tiling* tiling, uint position) {
  return Remainder(Quotient(position, tiling->run), tiling->width);
}

// Groups that read the same or neighbouring bytes are numbered together, to meet in the cache.
INLINE Task TaskOf(const Tiling* tiling, uint group) {
  const uint part_and_tile = Quotient(group, tiling->windows);
  const uint tile = Remainder(part_and_tile, tiling->tiles);
  const uint2 place = Locate(tiling->tile_axes, MAX_TILE_AXES, tiling->tile_rank, tile);
  const uint before = Remainder(tile, tiling->tile_axes[0].size) * tiling->width.value;
  Task task;
  task.offset = place.x;
  task.histogram = place.y;
  task.width = min(tiling->width.value, tiling->across - before);
  task.length = tiling->length.value - (tiling->width.value - task.width) * tiling->run.value;
  task.part = Quotient(part_and_tile, tiling->tiles);
  task.begin = task.part * tiling->share;
  task.end = task.begin + min(tiling->share, tiling->extent - task.begin);
  task.window = Remainder(group, tiling->windows);
  return task;
}
