// The screen's copy holds each coordinate as a CODE: float32, float16, int16 or int8. This file
// says where, in terms of 32-bit words of consecutive coordinates. `steps` is as in SweepArguments.

#define CODES_IN_WORD (4 / CODE_BYTES)

// What products of codes are added up in.
#if CODE_IS_FLOAT
#define MARGIN float
#else
#define MARGIN int
#endif
typedef MARGIN margin;
typedef CONCAT(MARGIN, 2) margin2;
typedef CONCAT(MARGIN, 4) margin4;
typedef CONCAT(MARGIN, 8) margin8;
typedef CONCAT(MARGIN, 16) margin16;

#if CODE_IS_HALF || CODE_BYTES == 1

// For tensor cores. A block of 64 rows is a run of steps. A step has eight words of those rows as
// four fragments of 16 rows, and a fragment is one 16-byte load for each of the 32 lanes of a warp.
// Lane 4 g + t holds words 2 t and 2 t + 1 of rows g and g + 8, in the order that mma wants its
// registers: for queries the rows alternate, and for points they follow each other.
#define BLOCK_ROWS 64
#define FRAGMENT_ROWS 16
#define FRAGMENTS 4
#define WARP 32
#define STEP_WORDS 8

INLINE ulong WordIndex(uint row, uint word, uint steps, bool is_query) {
  const ulong step = (ulong)(row / BLOCK_ROWS) * steps + word / STEP_WORDS;
  const ulong fragment = step * FRAGMENTS + row % BLOCK_ROWS / FRAGMENT_ROWS;
  const uint lane = row % 8 * 4 + word % STEP_WORDS / 2;
  const uint row_half = row / 8 % 2;
  return (fragment * WARP + lane) * 4 +
         (is_query ? word % 2 * 2 + row_half : 2 * row_half + word % 2);
}

#else

// Panels of rows, each transposed: [panel, word, row].
#define POINT_PANEL 16
#define QUERY_PANEL (GPU_SHAPE ? 128 : 6)
#define STEP_WORDS 1

INLINE ulong WordIndex(uint row, uint word, uint steps, bool is_query) {
  const uint panel = is_query ? QUERY_PANEL : POINT_PANEL;
  return ((ulong)(row / panel) * steps + word) * panel + row % panel;
}

#endif
