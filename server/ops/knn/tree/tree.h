// The k-d tree of some points. kernels/knn/tree/layout.cl describes it in memory.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/knn/tree/shape.h"
#include "server/opencl/command_queue.h"
#include "server/ops/knn/rows.h"
#include "server/ops/knn/short_rows/axes.h"

namespace clserve::knn {

struct Tree {
  size_t bytes() const {
    return points.size() + rows.size() + fitted_bytes() + splits.size() +
           (shortener ? shortener->bytes() : 0);
  }
  // The part that Refit allocates anew.
  size_t fitted_bytes() const { return boxes.size() + first_rows.size(); }

  // That of the rows in `points`, which may be short ones.
  Space space;
  TreeShape shape{};
  Buffer points;
  Buffer rows;
  Buffer boxes;
  Buffer first_rows;
  Buffer splits;
  // Set if the tree holds short rows. A walk then needs the full rows as well.
  std::optional<RowShortener> shortener;
};

// Queues the build. The tree has its own copy of the points, in the search type. `options` give no
// depth, only a leaf size.
absl::StatusOr<Tree> BuildTree(CommandQueue& queue, const Rows& given, const IndexOptions& options);

// The same for a tree of the short rows along `axes`. The metric's screen must have the proof of
// distances.
absl::StatusOr<Tree> BuildShortTree(CommandQueue& queue, const Rows& given, const Axes& axes,
                                    const IndexOptions& options);

// The same tree with its boxes fitted around the points of a bitmap alone, so that a walk with that
// bitmap skips the regions that hold none of them.
absl::StatusOr<Tree> Refit(CommandQueue& queue, Tree tree, const Buffer& eligible);

// The program that builds and refits trees of such points, and sorts queries for them.
Program BuildingProgram(const DeviceFacts& facts, const Space& space);

// What a tree keeps for each point, at most.
size_t TreeKeptBytes(const DeviceFacts& facts, const Space& space, const IndexOptions& options);
// What BuildTree needs for each point at its peak, if the points are in the search type.
size_t TreeBuildBytes(const DeviceFacts& facts, const Space& space, const IndexOptions& options);

// How many points or boxes make a block: LANES in kernels/knn/tree/layout.cl.
inline int64_t LanesOf(const DeviceFacts& facts) { return HasGpuShape(facts) ? 32 : 16; }

}  // namespace clserve::knn
