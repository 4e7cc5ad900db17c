// The k-d tree of some points. kernels/knn/tree/layout.cl describes it in memory.
#pragma once

#include <cstdint>

#include "kernels/knn/tree/shape.h"
#include "server/opencl/command_queue.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

struct Tree {
  size_t bytes() const {
    return points.size() + rows.size() + boxes.size() + first_rows.size() + splits.size();
  }

  Space space;
  TreeShape shape{};
  Buffer points;
  Buffer rows;
  Buffer boxes;
  Buffer first_rows;
  Buffer splits;
};

// Queues the build. The tree has its own copy of the points, in the search type. `options` give no
// depth, only a leaf size.
absl::StatusOr<Tree> BuildTree(CommandQueue& queue, const Rows& given, const IndexOptions& options);

// What a tree keeps for each point, at most.
size_t TreeKeptBytes(const DeviceFacts& facts, const Space& space, const IndexOptions& options);
// What BuildTree needs for each point at its peak, if the points are in the search type.
size_t TreeBuildBytes(const DeviceFacts& facts, const Space& space, const IndexOptions& options);

// How many points or boxes make a block: LANES in kernels/knn/tree/layout.cl.
inline int64_t LanesOf(const DeviceFacts& facts) { return HasGpuShape(facts) ? 32 : 16; }

}  // namespace clserve::knn
