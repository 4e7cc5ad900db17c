// Copies positions [begin, end) of a view of `input` to the same positions of the dense `output`.
// Elements are BYTES wide. A work-item copies RUN consecutive positions.

#define TARGET_SPACE global
#include "view/cpu.cl"

kernel GROUP_OF(1) void Slice(global const uchar* restrict input, View view,
                              global uchar* restrict output, ulong begin, ulong end) {
  const Index first = RunBegin(begin);
  const Index last = min(first + RUN, end);
  Pattern pattern;
  FindPattern(&view, last - first, &pattern);
  CopyView(input, BYTES, &view, &pattern, first, last, output + first * BYTES);
}
