// The screen's copy holds each coordinate as a CODE: float32, float16, int16, int8, or for the
// Hamming metric a uint of 32 bits. This file says where, in terms of 32-bit words of consecutive
// coordinates. `steps` is as in SweepArguments.

#define CODES_IN_WORD (4 / CODE_BYTES)
#define CODE_IS_BITS (CODE_BYTES == 4 && !CODE_IS_FLOAT)

// What products of codes are added up in.
#if CODE_IS_FLOAT
#define SCORE float
#else
#define SCORE int
#endif
typedef SCORE score;
typedef CONCAT(SCORE, 2) score2;
typedef CONCAT(SCORE, 4) score4;
typedef CONCAT(SCORE, 8) score8;
typedef CONCAT(SCORE, 16) score16;

#if CODE_IS_HALF || CODE_BYTES == 1 || CODE_IS_BITS

// For tensor cores. A block of 64 rows is a run of steps, and a step has eight words of those rows
// as four fragments of 16 rows.
#define BLOCK_ROWS 64
#define FRAGMENT_ROWS 16
#define FRAGMENTS 4
#define WARP 32
#define STEP_WORDS 8
// The 16-byte loads in a step.
#define STEP_LOADS (FRAGMENTS * WARP)

// A fragment of queries is one 16-byte load for each of the 32 lanes of a warp. Lane 4 g + t gets
// words 2 t and 2 t + 1 of rows g and g + 8, in the order that mma.sync wants its registers.
INLINE uint WordOfQueries(uint row, uint word) {
  return (row % 8 * 4 + word / 2) * 4 + word % 2 * 2 + row / 8;
}

// A fragment of points is four tiles of eight rows by four words, as wgmma reads them.
INLINE uint WordOfPoints(uint row, uint word) {
  return (row / 8 * 2 + word / 4) * 32 + row % 8 * 4 + word % 4;
}

INLINE ulong WordIndex(uint row, uint word, uint steps, bool is_query) {
  const ulong step = (ulong)(row / BLOCK_ROWS) * steps + word / STEP_WORDS;
  const ulong fragment = step * FRAGMENTS + row % BLOCK_ROWS / FRAGMENT_ROWS;
  row %= FRAGMENT_ROWS;
  word %= STEP_WORDS;
  return fragment * FRAGMENT_ROWS * STEP_WORDS +
         (is_query ? WordOfQueries(row, word) : WordOfPoints(row, word));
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
