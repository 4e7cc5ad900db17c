// What the host and the kernels both know of a tree; layout.cl describes it in memory.
#pragma once

#include "kernels/shared.h"

// A work-group of split_gpu.cl, and how many keys of a large node it takes.
#define SPLIT_GROUP 256
#define KEYS_PER_ITEM 8
#define KEYS_IN_SHARE (SPLIT_GROUP * KEYS_PER_ITEM)
// Finding the key that divides a large node takes at most one pass for each byte of a key.
#define MAX_PASSES 8

BEGIN_SHARED(clserve::knn)

// A tree of `n` points with `d` coordinates, whose leaves are `depth` levels below the root.
SHARED_STRUCT(TreeShape) {
  uint32_t n;
  uint32_t d;
  uint32_t leaf_size;
  uint32_t depth;
};

// The number of points in a full node. The root's is below 2^31, since n is at most 2^30.
SHARED_FUNCTION uint32_t CapacityAt(TreeShape shape, uint32_t level) {
  return shape.leaf_size << (shape.depth - level);
}

// A search, a byte at a time, for the key that divides a large node.
SHARED_STRUCT(KeySearch) {
  // The bytes found so far, then zeros. Smaller keys go left.
  uint64_t threshold;
  // How many of the keys that start with those bytes go left too. At 0 the search is over.
  uint32_t wanted;
  // Where the next byte is.
  uint32_t shift;
};

// The state of dividing one large node.
SHARED_STRUCT(LargeSplit) {
  // How each pass began, and how often it saw each value of its byte.
  KeySearch searches[MAX_PASSES];
  uint32_t counts[MAX_PASSES][SPLIT_GROUP];
  // How many keys each child has been given.
  uint32_t given[2];
};

END_SHARED
