// Copies a tile of a view of `input` to the same positions of the dense `output`. Elements are
// BYTES wide. A work-item copies one long range of positions.

#define TARGET_SPACE global
#include "view/cpu.cl"

kernel GROUP_OF(1) void Slice(global const uchar* restrict input, View view,
                              global uchar* restrict output, Tile tile) {
  const Index first = StartOf(&tile, get_global_id(0));
  const Index last = StartOf(&tile, get_global_id(0) + 1);
  Pattern pattern;
  FindPattern(&view, last - first, &pattern);
  CopyView(input, BYTES, &view, &pattern, first, last, output + first * BYTES);
}
