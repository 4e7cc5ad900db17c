// Moves the points of a screen on tensor cores, so that the 16 that a lane gets from a block have
// nearly equal offsets, and the first has the highest. warpgroups.cl then needs only that offset to
// rule out all 16.
//
// A work-group takes a window of SORTED_WINDOW positions, and no point leaves its window. In the
// first window and in a partial last one, no point even leaves its block, so that rounds can end
// after any block there.

#include "kernels/knn/brute_force/screen/sweep.h"
#include "knn/brute_force/screen/layout.cl"
#include "knn/group_sort.cl"

#define GROUP_SIZE 256
#define EACH (SORTED_WINDOW / GROUP_SIZE)
#define FOR_EACH_RANK(i, rank) \
  _Pragma("unroll") for (uint i = 0, rank = get_local_id(0); i < EACH; ++i, rank += GROUP_SIZE)

// Lane t of each four gets the points at 2 t and 2 t + 1 of every eight; see mma.cl.
INLINE uint SlotOfRank(uint rank) {
  return rank - rank % BLOCK_ROWS + rank % 16 / 2 * 8 + rank % BLOCK_ROWS / 16 * 2 + rank % 2;
}

// An entry sorts by the point's run, then by its offset from the highest down, and names its place.
INLINE Neighbour EntryOf(uint run, score offset, uint place) {
  const int bits = as_int(offset);
  const int key = CODE_IS_FLOAT && bits < 0 ? bits ^ INT_MAX : bits;
  return (ulong)run << 48 | (ulong)(uint)(INT_MAX - (long)key) << 16 | place;
}

// `count` is a multiple of BLOCK_ROWS. `moves` is the table of slots.cl.
kernel GROUP_OF(GROUP_SIZE) void SortWindows(uint count, uint steps, global uint4* encoded,
                                             global score* offsets, global ushort* moves) {
  local Neighbour entries[SORTED_WINDOW];
  const uint first = get_group_id(0) * SORTED_WINDOW;
  const uint size = min(count - first, (uint)SORTED_WINDOW);
  const uint run_length = first > 0 && size == SORTED_WINDOW ? SORTED_WINDOW : BLOCK_ROWS;
  encoded += WordIndex(first, 0, steps, false) / 4;
  offsets += first;
  moves += 2 * (ulong)first;
  for (uint place = get_local_id(0); place < size; place += GROUP_SIZE) {
    entries[place] = EntryOf(place / run_length, offsets[place], place);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  SortNearestFirst(entries, size, get_local_id(0), GROUP_SIZE);

  // Everything moves in place: the whole group reads one part of every point, and then writes it.
  ushort from[EACH];
  score offset[EACH];
  FOR_EACH_RANK(i, rank) {
    from[i] = rank < size ? (ushort)entries[rank] : 0;
    offset[i] = offsets[from[i]];
  }
  barrier(CLK_GLOBAL_MEM_FENCE);
  FOR_EACH_RANK(i, rank) {
    if (rank >= size) continue;
    offsets[SlotOfRank(rank)] = offset[i];
    moves[2 * SlotOfRank(rank)] = from[i];
    moves[2 * from[i] + 1] = SlotOfRank(rank);
  }
  for (uint word = 0; word < steps * STEP_WORDS; word += 4) {
    uint4 words[EACH];
    FOR_EACH_RANK(i, rank) words[i] = encoded[WordIndex(from[i], word, steps, false) / 4];
    barrier(CLK_GLOBAL_MEM_FENCE);
    FOR_EACH_RANK(i, rank) {
      if (rank < size) encoded[WordIndex(SlotOfRank(rank), word, steps, false) / 4] = words[i];
    }
  }
}
