// Maps a row-major position in a dense output to the offset of an input element. A slice and a
// broadcast are both such views; server/ops/primitives/view/gpu.h builds them.
//
// The offset moves by `step` from each position to the next, and by a further `jump` each time an
// axis runs out and carries into the next:
//
//   offset = origin + position * step + sum over carries of (position / period) * jump
//
// The arithmetic wraps around, so negative strides need no care. Index is INDEX_BITS wide, and
// positions are below half its range.

#include "kernels/primitives/view/gpu.h"

#if INDEX_BITS == 32
typedef uint Index;
#else
typedef ulong Index;
#endif

INLINE Index CarriesBefore(Carry carry, Index position) {
  return mul_hi(position, (Index)carry.reciprocal) >> (uint)carry.shift;
}

// From 1 to the period.
INLINE Index PositionsUntil(Carry carry, Index position) {
  return (CarriesBefore(carry, position) + 1) * (Index)carry.period - position;
}

INLINE Index OffsetOf(const GpuView* view, Index position) {
  Index offset = (Index)view->origin + position * (Index)view->step;
  // With constant subscripts, a GPU reads the view straight from the kernel's parameters.
#pragma unroll
  for (int i = 0; i < kMaxCarries; ++i) {
    if (i == (int)view->carries) break;
    offset += CarriesBefore(view->carry[i], position) * (Index)view->carry[i].jump;
  }
  return offset;
}

// How many positions come before `end` and before the next carry of number `level` or above.
INLINE Index RunLength(const GpuView* view, int level, Index position, Index end) {
  if (level == (int)view->carries) return end - position;
  return min(end - position, PositionsUntil(view->carry[level], position));
}

// Up to this position, a work-item's later packets have the elements of the one at `position`.
INLINE Index RepeatsUntil(const GpuView* view, Index position) {
  return position + PositionsUntil(view->repeat, position);
}

// The bits of one element. Callers pass a constant for `bytes`, here and in the files beside this.
INLINE ulong ReadElement(global const uchar* data, int bytes, Index offset) {
  if (bytes == 1) return data[offset];
  if (bytes == 2) return ((global const ushort*)data)[offset];
  if (bytes == 4) return ((global const uint*)data)[offset];
  return ((global const ulong*)data)[offset];
}
