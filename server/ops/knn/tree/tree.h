// The k-d tree of one chunk of points. kernels/knn/tree/layout.cl describes it in memory.
#pragma once

#include <cstdint>

#include "server/opencl/command_queue.h"
#include "server/ops/knn/launch.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

// The kernels' Shape.
struct TreeShape {
  // The number of points in a full node.
  int64_t CapacityAt(uint32_t level) const { return int64_t{leaf_size} << (depth - level); }

  uint32_t n = 0;
  uint32_t d = 0;
  uint32_t leaf_size = 0;
  uint32_t depth = 0;
};

struct Tree {
  Space space;
  TreeShape shape;
  Buffer points;
  Buffer rows;
  Buffer boxes;
  Buffer first_rows;
  Buffer splits;
};

// Queues the build. The tree has its own copy of the points. `options` give no depth, only a leaf
// size.
absl::StatusOr<Tree> BuildTree(CommandQueue& queue, const Rows& points,
                               const IndexOptions& options);

// What BuildTree needs at its peak.
size_t TreeBytesPerPoint(const DeviceFacts& facts, const Space& space, const IndexOptions& options);

// The kernels' LANES.
inline int64_t LanesOf(const DeviceFacts& facts) { return HasGpuShape(facts) ? 32 : 16; }

}  // namespace clserve::knn
