// Copies a tile of a view of `input` to the same positions of the dense `output`. Positions are
// bytes, and a work-item copies one long range of them.

#include "primitives/view/cpu.cl"

OUT_OF_LINE void CopyByBlocks(const uchar* input, const CpuView* view, long first, long last,
                              bool streams, uchar* output) {
  BLOCK_BUFFER(buffer, uchar);
  for (long start = first; start < last; start += BLOCK) {
    const long size = min(last - start, (long)BLOCK);
    const uchar* block = ReadBlock(input, view, start, size, true, buffer);
    if (!streams || size < BLOCK) {
      __builtin_memcpy(output + start, block, size);
      continue;
    }
#pragma unroll 4
    for (int i = 0; i < BLOCK; i += sizeof(uint8)) {
      uint8 words;
      __builtin_memcpy(&words, block + i, sizeof(words));
      __builtin_nontemporal_store(words, (uint8*)(output + start + i));
    }
  }
}

kernel GROUP_OF(1) void CopyView(global const uchar* input, CpuView view, global uchar* output,
                                 CpuTile tile) {
  const long first = StartOf(&tile, get_global_id(0));
  const long last = StartOf(&tile, get_global_id(0) + 1);
  const long inside = last - first - 2 * kWindowBytes;
  if (tile.streams || inside <= 0) {
    CopyByBlocks(PLAIN(input), &view, first, last, tile.streams, PLAIN(output));
    FinishStores(&tile);
    return;
  }
  // The range itself serves as the buffer for all but its ends, over which the pieces spill.
  ReadBlock(PLAIN(input), &view, first + kWindowBytes, inside, false, PLAIN(output) + first);
  CopyByBlocks(PLAIN(input), &view, first, first + kWindowBytes, false, PLAIN(output));
  CopyByBlocks(PLAIN(input), &view, last - kWindowBytes, last, false, PLAIN(output));
}
