// Copies a tile of a view of `input` to the same positions of the dense `output`. Elements are
// BYTES wide. A work-item writes PACKETS aligned packets (primitives/view/gpu.cl), which is the
// tile's depth. LONG_RUNS says that most packets come from consecutive elements; either way, any
// view works.

#include "primitives/view/gpu.cl"

kernel GROUP_OF(GROUP_SIZE) void CopyView(global const uchar* restrict input, GpuView view,
                                          global uchar* restrict output, GpuTile tile) {
  // No load waits for another: all come before the first store, and none is skipped.
  Packet packets[PACKETS];
  Offsets offsets[PACKETS];
#pragma unroll
  for (int i = 0; i < PACKETS; ++i) {
    const Index position = ReadablePosition(&tile, i);
    if (LONG_RUNS) {
      packets[i] = ReadView(input, BYTES, &view, position, tile.end);
    } else {
      offsets[i] = OffsetsFrom(OffsetOf(&view, position), &view, position, tile.end);
    }
  }
#pragma unroll
  for (int i = 0; i < PACKETS; ++i) {
    if (!LONG_RUNS) packets[i] = Gather(input, BYTES, &offsets[i]);
  }
#pragma unroll
  for (int i = 0; i < PACKETS; ++i) {
    const Index position = PositionOf(&tile, i);
    if (position < (Index)tile.end) WritePacket(output, BYTES, position, packets[i]);
  }
}
