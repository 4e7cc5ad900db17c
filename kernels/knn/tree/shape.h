// What the host and the kernels both know of a tree; layout.cl describes it in memory.
#pragma once

#include "kernels/shared.h"

// A work-group of split/gpu.cl, and how many points it takes. On an H100, twice as many build a
// large tree 4% faster, but take a third longer to compile.
#define SPLIT_GROUP 256
#define POINTS_PER_ITEM 4
#define POINTS_IN_SHARE (SPLIT_GROUP * POINTS_PER_ITEM)
// The most passes that count the keys of a large node.
#define MAX_PASSES 2
// A work-group of solo_walk.cl.
#define SOLO_GROUP 64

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

// The work of one query's wide walk.
SHARED_STRUCT(VisitCount) {
  uint32_t all;
  // Those of them that stand for measuring full rows, in a tree of short rows.
  uint32_t measuring;
};

// The keys from `first` to `last`, among which a large node's left child ends.
SHARED_STRUCT(Bracket) {
  uint64_t first;
  uint64_t last;
  // How many of the node's keys are below these, and how many are among them.
  uint32_t below;
  uint32_t within;
};

// The state of dividing one large node.
SHARED_STRUCT(LargeSplit) {
  // The first key of each bin of the first pass.
  uint64_t edges[SPLIT_GROUP];
  // The bracket that each pass began with, and how many keys it saw in each bin.
  Bracket brackets[MAX_PASSES];
  uint32_t counts[MAX_PASSES][SPLIT_GROUP];
  // How many points have been moved, of those below, within and above the last bracket.
  uint32_t moved[3];
};

END_SHARED
