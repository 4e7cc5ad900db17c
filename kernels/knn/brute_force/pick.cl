// Decides which of a query's listed points the selection measures, when rounds defer candidates. A
// work-group takes a query.
//
// Until the last round, only a few points with the best scores are "picked", since they are likely
// to tighten the bound. By then most of the others no longer reach the threshold, and so they are
// never measured.

#include "kernels/knn/brute_force/screen/progress.h"
#include "knn/brute_force/screen/keys.cl"

// Replaces the score of a point that has been picked, and reaches no threshold.
#define PICKED(integers) (integers ? as_uint(NO_KEY) : as_uint(-INFINITY))
// How many entries a work-item loads together.
#define AT_ONCE 8

// Each work-item finds the best of its share of what the last sweep listed. The best `wanted` of
// those are copied to the end, and the rest of the list is deferred. A list that has overflowed
// stays so, and the selection then empties it. `keys` has a place for each work-item.
kernel void PickBest(global Progress* all_progress, global uint* all_positions,
                     global uint* all_scores, uint capacity, uint integers, uint wanted,
                     local int* keys) {
  const uint me = get_local_id(0);
  const uint size = get_local_size(0);
  global Progress* progress = all_progress + get_group_id(0);
  global uint* positions = all_positions + (ulong)get_group_id(0) * capacity;
  global uint* scores = all_scores + (ulong)get_group_id(0) * capacity;
  const bool has_overflowed = progress->listed > capacity;
  const uint count = has_overflowed ? 0 : progress->listed;
  int best = KeyOf(progress->threshold, integers) - 1;
  uint place = count;
  for (uint first = progress->deferred + me; first < count; first += AT_ONCE * size) {
#pragma unroll
    for (uint j = 0; j < AT_ONCE; ++j) {
      const uint i = first + j * size;
      const int loaded = KeyOf(scores[min(i, count - 1)], integers);
      const int key = i < count ? loaded : NO_KEY;
      place = key > best ? i : place;
      best = max(best, key);
    }
  }
  keys[me] = place < count ? best : NO_KEY;
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

  uint rank = 0;
  uint found = 0;
#pragma unroll 8
  for (uint other = 0; other < size; ++other) {
    rank += keys[other] >= best + (other >= me);
    found += keys[other] != NO_KEY;
  }
  if (place < count && rank < wanted && count + rank < capacity) {
    positions[count + rank] = positions[place];
    scores[place] = PICKED(integers);
  }
  if (me != 0) return;
  progress->deferred = count;
  if (!has_overflowed) progress->listed = count + min(found, wanted);
}

// For the last round: leaves in the list just the points that reach the threshold and have not been
// measured.
kernel void PickRemaining(global Progress* all_progress, global uint* all_positions,
                          global const uint* all_scores, uint capacity, uint integers) {
  local uint remaining;
  const uint me = get_local_id(0);
  global Progress* progress = all_progress + get_group_id(0);
  global uint* positions = all_positions + (ulong)get_group_id(0) * capacity;
  global const uint* scores = all_scores + (ulong)get_group_id(0) * capacity;
  const uint count = progress->listed;
  const int threshold = KeyOf(progress->threshold, integers);
  if (me == 0) remaining = 0;
  barrier(CLK_LOCAL_MEM_FENCE);

  // What remains moves toward the start, into places that the group has already read.
  for (uint first = 0; first < count; first += AT_ONCE * get_local_size(0)) {
    uint position[AT_ONCE];
    bool remains[AT_ONCE];
#pragma unroll
    for (uint j = 0; j < AT_ONCE; ++j) {
      const uint i = first + j * get_local_size(0) + me;
      position[j] = positions[min(i, count - 1)];
      remains[j] = (i < count) & (KeyOf(scores[min(i, count - 1)], integers) >= threshold);
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
#pragma unroll
    for (uint j = 0; j < AT_ONCE; ++j) {
      if (remains[j]) positions[atomic_inc(&remaining)] = position[j];
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  if (me != 0) return;
  progress->listed = remaining;
  progress->deferred = 0;
  progress->retired = count - remaining;
}
