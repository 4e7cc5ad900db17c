// Reads views in the CPU shape. A work-item fills a range of the dense output, a BLOCK of positions
// at a time.
//
// A view is made of bytes, whatever its type. Its rows are cut into pieces, each as many elements
// as one shuffle can pick from a window of 16 bytes of the input. A CPU has one address space, so
// the functions here take global memory by plain pointers.

#include "kernels/primitives/view/cpu.h"

// Room for a block of `type`, which starts at kWindowBytes: pieces spill over both of its ends.
#define BLOCK_BUFFER(name, type) uchar name[BLOCK * sizeof(type) + 2 * kWindowBytes]

// PoCL compiles three copies of a kernel's own body, but only one of a function marked so.
#define OUT_OF_LINE static __attribute__((noinline))

#define PLAIN(pointer) ((uchar*)(size_t)(pointer))

// The first position of a work-item, or the end of the tile.
INLINE long StartOf(const CpuTile* tile, size_t work_item) {
  return min(tile->begin + (long)work_item * tile->length, tile->end);
}

// Streamed stores reach other cores only after a fence.
INLINE void FinishStores(const CpuTile* tile) {
  if (tile->streams) __sync_synchronize();
}

INLINE uchar16 LoadWindow(const uchar* address) {
  uchar16 window;
  __builtin_memcpy(&window, address, kWindowBytes);
  return window;
}

// A window that would leave the input moves back inside, and the picks move the other way.
INLINE void CopyPiece(const uchar* data, long offset, long last_window, uchar16 picks,
                      uchar* target) {
  if (__builtin_expect((ulong)offset > (ulong)last_window, 0)) {
    const long inside = offset < 0 ? 0 : last_window;
    picks += (uchar)(offset - inside);
    offset = inside;
  }
  const uchar16 piece = __builtin_shufflevector(LoadWindow(data + offset), picks);
  __builtin_memcpy(target, &piece, kWindowBytes);
}

// Copies `size` bytes of a row, or up to a window more, from the piece at `offset` on.
INLINE void CopyRow(const uchar* data, const CpuView* view, long offset, uchar* target, long size) {
  if (view->rows == kPickedRows) {
    for (long done = 0; done < size; done += view->piece_bytes, offset += view->piece_stride) {
      CopyPiece(data, offset, view->last_window, LoadWindow(view->picks), target + done);
      __builtin_prefetch(data + offset + view->lookahead);
    }
  } else if (view->rows == kLongRuns) {
    __builtin_memcpy(target, data + offset, size);
  } else {
#pragma unroll
    for (int bytes = 1; bytes < kWindowBytes; bytes *= 2) {
      if (bytes != view->piece_bytes) continue;
#pragma unroll 4
      for (long done = 0; done < size; done += bytes, offset += view->piece_stride) {
        __builtin_memcpy(target + done, data + offset, bytes);
      }
    }
  }
}

// The bytes [start, start + size) of the view: in `data` if they lie there as they are and
// `in_place` allows it, or else copied to `buffer`, a BLOCK_BUFFER.
OUT_OF_LINE const uchar* ReadBlock(const uchar* data, const CpuView* restrict view, long start,
                                   long size, bool in_place, uchar* restrict buffer) {
  long index[kMaxCpuAxes];
  long row_offset = view->origin;
  ulong row = (ulong)start / view->row_bytes;
  const long skipped = start - row * view->row_bytes;
  for (int axis = 0; axis < view->rank; ++axis) {
    index[axis] = row % view->axes[axis].size;
    row /= view->axes[axis].size;
    row_offset += index[axis] * view->axes[axis].stride;
  }
  if (in_place && view->rows == kLongRuns && skipped + size <= view->row_bytes) {
    return data + row_offset + skipped;
  }

  uchar* const block = buffer + kWindowBytes;
  const long pieces_skipped = (ulong)skipped / view->piece_bytes;
  long offset = row_offset + pieces_skipped * view->piece_stride;
  long done = pieces_skipped * view->piece_bytes - skipped;
  for (long row_end = view->row_bytes - skipped;; row_end += view->row_bytes) {
    const long stop = min(row_end, size);
    CopyRow(data, view, offset, block + done, stop - done);
    if (stop == size) return block;

    int axis = 0;
    for (; ++index[axis] == view->axes[axis].size; ++axis) {
      index[axis] = 0;
      row_offset -= (view->axes[axis].size - 1) * view->axes[axis].stride;
    }
    row_offset += view->axes[axis].stride;
    offset = row_offset;
    done = row_end;
  }
}
