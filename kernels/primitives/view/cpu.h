// What the host tells the kernels that read views in the CPU shape: see cpu.cl.
#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve)

// The bytes that one shuffle picks from, and the most axes of a tensor.
enum { kWindowBytes = 16, kMaxCpuAxes = 8 };

// How a row is copied.
enum {
  // By a shuffle for each piece.
  kPickedRows,
  // It lies in the input as it does in the output.
  kLongRuns,
  // Each piece is 1, 2, 4 or 8 consecutive bytes in a cache line of its own. A whole window would
  // often fetch the next line too.
  kSparseRows,
};

SHARED_STRUCT(CpuAxis) {
  int64_t size;
  int64_t stride;
};

// Offsets and strides are in bytes.
SHARED_STRUCT(CpuView) {
  // Which byte of its window each byte of a piece is.
  uint8_t picks[kWindowBytes];
  // The window of the first piece, and the last one that lies within the input's buffer.
  int64_t origin;
  int64_t last_window;
  int64_t piece_bytes;
  int64_t piece_stride;
  // The last piece of a row may be cut short.
  int64_t row_bytes;
  // From a window to one that is worth prefetching.
  int64_t lookahead;
  // kPickedRows, kLongRuns or kSparseRows.
  int64_t rows;
  // Between two multiples of this many positions, every block has the same elements.
  int64_t repeat_length;
  // The axes along which the rows lie, innermost first.
  int64_t rank;
  CpuAxis axes[kMaxCpuAxes];
};

// The positions [begin, end) that one launch fills, `length` of them in each work-item.
SHARED_STRUCT(CpuTile) {
  int64_t begin;
  int64_t end;
  int64_t length;
  // Whether stores go around the cache.
  int64_t streams;
};

END_SHARED
