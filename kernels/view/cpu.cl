// Reads views in the CPU shape. A work-item's pieces are consecutive, and it copies their elements
// to memory in the address space TARGET_SPACE, which the including file defines.

#include "view/view.cl"

#define PATTERN_SIZE 512
// Shorter stretches of evenly spaced elements are quicker to copy by the pattern.
#define MIN_STRETCH 24

// Short axes give offsets that repeat, shifted, with their period. Listing these once leaves no
// arithmetic for each element.
typedef struct {
  // Whether the view is copied as plain stretches instead, and `offsets` is not filled in.
  bool plain;
  // How many carries it covers.
  int levels;
  Index offsets[PATTERN_SIZE];
} Pattern;

// The first position of a work-item, or the end of the tile.
INLINE Index StartOf(const Tile* tile, size_t work_item) {
  return min(tile->begin + work_item * tile->depth * tile->spacing.period, tile->end);
}

// For a work-item that will copy `count` positions.
INLINE void FindPattern(const View* view, Index count, Pattern* pattern) {
  pattern->plain = view->carries == 0 || view->carry[0].period >= MIN_STRETCH;
  pattern->levels = 0;
  if (pattern->plain) return;
  View inner = *view;
  inner.carries = 0;
  Index period = 1;
  while (inner.carries < view->carries && view->carry[inner.carries].period <= PATTERN_SIZE / 2) {
    period = view->carry[inner.carries++].period;
  }
  pattern->levels = inner.carries;
  const Index size = min(period + count, (Index)PATTERN_SIZE);
  for (Index i = 0; i < size; ++i) pattern->offsets[i] = OffsetOf(&inner, i);
}

INLINE void WriteElement(TARGET_SPACE uchar* data, int bytes, Index offset, ulong bits) {
  if (bytes == 1) data[offset] = bits;
  if (bytes == 2) ((TARGET_SPACE ushort*)data)[offset] = bits;
  if (bytes == 4) ((TARGET_SPACE uint*)data)[offset] = bits;
  if (bytes == 8) ((TARGET_SPACE ulong*)data)[offset] = bits;
}

// The usual steps have loops of their own, which the compiler turns into vector code.
INLINE void CopyStretch(global const uchar* restrict source, int bytes, long step, long count,
                        TARGET_SPACE uchar* restrict target) {
  if (step == 1) {
    __builtin_memcpy(target, source, count * bytes);
  } else if (step == 0) {
    for (long i = 0; i < count; ++i) WriteElement(target, bytes, i, ReadElement(source, bytes, 0));
  } else if (step == -1) {
    for (long i = 0; i < count; ++i) WriteElement(target, bytes, i, ReadElement(source, bytes, -i));
  } else {
#pragma unroll 8
    for (long i = 0; i < count; ++i) {
      WriteElement(target, bytes, i, ReadElement(source, bytes, i * step));
    }
  }
}

// Copies the elements at positions [position, end) to the start of `target`.
INLINE void CopyView(global const uchar* restrict data, int bytes, const View* view,
                     const Pattern* pattern, Index position, Index end,
                     TARGET_SPACE uchar* restrict target) {
  while (position < end) {
    const Index first = OffsetOf(view, position);
    Index count = RunLength(view, pattern->levels, position, end);
    if (!pattern->plain) {
      Index phase = 0;
      if (pattern->levels > 0) {
        const Carry longest = view->carry[pattern->levels - 1];
        phase = longest.period - PositionsUntil(longest, position);
      }
      count = min(count, PATTERN_SIZE - phase);
      const Index* offsets = pattern->offsets + phase;
      global const uchar* base = data + (long)(first - offsets[0]) * bytes;
#pragma unroll 8
      for (Index i = 0; i < count; ++i) {
        WriteElement(target, bytes, i, ReadElement(base, bytes, offsets[i]));
      }
    } else {
      CopyStretch(data + first * bytes, bytes, view->step, count, target);
    }
    position += count;
    target += count * bytes;
  }
}
