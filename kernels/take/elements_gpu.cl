// Fills a tile of `output` from a table whose rows are one unit each. A work-item reads PACKETS
// aligned packets of indices, and writes a packet for each (primitives/view/gpu.cl).

#include "primitives/view/gpu.cl"
#include "take/lookup.cl"

kernel GROUP_OF(GROUP_SIZE) void Take(global const UNIT* restrict table, Lookup lookup,
                                      global const uchar* restrict indices,
                                      global uchar* restrict output, GpuTile tile,
                                      global Miss* miss) {
  // The indices come from far memory, so their loads start before anything else.
  Packet packets[PACKETS];
#pragma unroll
  for (int i = 0; i < PACKETS; ++i) {
    packets[i] = ReadPacket(indices, INDEX_BYTES, ReadablePosition(&tile, i));
  }
#if COPIES_TABLE
  local UNIT entries[256];
  for (uint i = get_local_id(0); i < 256; i += GROUP_SIZE) {
    entries[i] = ReadUnit(table, &lookup, RowOf(i), 1, 0);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#endif

  ulong greatest_row = 0;
#pragma unroll
  for (int i = 0; i < PACKETS; ++i) {
    const Index position = PositionOf(&tile, i);
    if (position >= (Index)tile.end) break;
    Packet taken = {{0}};
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
      const INDEX index = LANE_AS(INDEX, &packets[i], lane);
#if COPIES_TABLE
      SetLane(&taken, sizeof(UNIT), lane, entries[(uchar)index]);
#else
      SetLane(&taken, sizeof(UNIT), lane, ReadUnit(table, &lookup, RowOf(index), 1, 0));
      if (position + lane < (Index)tile.end) greatest_row = max(greatest_row, RowOf(index));
#endif
    }
    WritePacket(output, sizeof(UNIT), position, taken);
  }
  ReportMiss(&lookup, PositionOf(&tile, 0) < (Index)tile.end, greatest_row, miss);
}
