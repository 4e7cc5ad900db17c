// Where the filter's copy keeps coordinate j of a row. `steps` is as in Sweep.

#if HALVES

// A tile of 64 rows is a run of steps. A step has 16 coordinates of those rows as four fragments of
// 16 rows, and a fragment is one 16-byte load for each of the 32 lanes of a warp. Lane 4 g + t
// holds coordinates 4 t to 4 t + 3 of rows g and g + 8, as pairs, in the order that mma wants its
// registers: for queries the rows alternate, and for points they follow each other.
#define TILE_ROWS 64
#define FRAGMENT_ROWS 16
#define FRAGMENTS 4
#define WARP 32
#define STEP_COORDINATES 16

INLINE ulong EncodedIndex(uint row, uint j, uint steps, bool is_query) {
  const ulong step = (ulong)(row / TILE_ROWS) * steps + j / STEP_COORDINATES;
  const ulong fragment = step * FRAGMENTS + row % TILE_ROWS / FRAGMENT_ROWS;
  const uint lane = row % 8 * 4 + j % STEP_COORDINATES / 4;
  const uint row_half = row / 8 % 2;
  const uint pair = j / 2 % 2;
  const uint word = is_query ? 2 * pair + row_half : 2 * row_half + pair;
  return (fragment * WARP + lane) * 8 + 2 * word + j % 2;
}

#else

// Panels of rows, each transposed: [panel, coordinate, row].
#define POINT_PANEL 16
#define QUERY_PANEL (GPU_SHAPE ? 128 : 6)
#define STEP_COORDINATES 1

INLINE ulong EncodedIndex(uint row, uint j, uint steps, bool is_query) {
  const uint panel = is_query ? QUERY_PANEL : POINT_PANEL;
  return ((ulong)(row / panel) * steps + j) * panel + row % panel;
}

#endif
