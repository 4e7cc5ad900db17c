#include "server/ops/knn/tree/tree.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/arithmetic.h"
#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/points.h"

namespace clserve::knn {
namespace {

constexpr size_t kGroup = SPLIT_GROUP;
// In the GPU shape, points of up to this size move at every level, which takes a second copy.
constexpr size_t kMaxMovedBytes = 32;
// One pass brackets about a hundredth of a node. Up to this size, that is a sliver of a leaf.
constexpr int64_t kMaxOnePassNode = 16384;
// One launch fits the boxes of this many levels.
constexpr uint32_t kFittedLevels = 8;

// On a CPU one work-item finishes a node of up to this many points, which then stay in its cache.
constexpr int64_t kMaxCachedNode = 4096;
// A tile ends after this many keys have been divided.
constexpr int64_t kKeysPerGpuTile = int64_t{1} << 26;
constexpr int64_t kKeysPerCpuTile = int64_t{1} << 21;

// The defaults were measured on an H100 and on an EPYC.
int64_t LeafSize(const DeviceFacts& facts, const Space& space, const IndexOptions& options) {
  if (options.leaf_size > 0) return options.leaf_size;
  const int64_t for_few_dims = HasGpuShape(facts) ? 16 : 32;
  return space.d <= 4 ? for_few_dims : 2 * for_few_dims;
}

TreeShape ShapeOf(const DeviceFacts& facts, const Rows& points, const IndexOptions& options) {
  const int64_t leaf_size = std::min(LeafSize(facts, points.space, options), points.count);
  const uint64_t leaves = CeilDiv(points.count, leaf_size);
  return {.n = static_cast<uint32_t>(points.count),
          .d = static_cast<uint32_t>(points.space.d),
          .leaf_size = static_cast<uint32_t>(leaf_size),
          .depth = static_cast<uint32_t>(std::bit_width(leaves - 1))};
}

// The most points in a node that SplitSubtrees finishes in the GPU shape.
int64_t MaxSmallNode(int64_t leaf_size) {
  return std::min<int64_t>(POINTS_IN_SHARE, 2 * kGroup * leaf_size);
}

bool MovesPoints(const DeviceFacts& facts, const Space& space) {
  return HasGpuShape(facts) && space.row_bytes() <= kMaxMovedBytes;
}

// Points in some order, laid out as those of a Tree. `points` is null if only the rows are kept.
struct Arrangement {
  Buffer rows;
  Buffer points;
};

// Divides the points among the nodes, as kernels/knn/tree/split/rule.cl describes.
class Splitter {
 public:
  Splitter(CommandQueue& queue, const Rows& points, const Tree& tree, Splitting splitting)
      : queue_(queue),
        data_(points.values),
        tree_(tree),
        shape_(tree.shape),
        on_gpu_(HasGpuShape(queue.facts())),
        positions_(RoundUp(points.count, LanesOf(queue.facts()))),
        program_(BuildingProgram(queue.facts(), tree.space)),
        cyclic_(splitting == Splitting::kCyclic ? 1 : 0) {}

  // Returns the points in the tree's order.
  absl::StatusOr<Arrangement> Run() {
    if (shape_.depth == 0) return Place(/*entries=*/{}, /*with_points=*/true);
    if (!on_gpu_) {
      ASSIGN_OR_RETURN(const Buffer keys, SplitOnCpu());
      return Place(keys, /*with_points=*/true);
    }
    ASSIGN_OR_RETURN(const Arrangement divided, SplitOnGpu());
    return divided.points ? divided : Place(divided.rows, /*with_points=*/true);
  }

 private:
  int64_t CapacityOf(uint32_t level) const { return CapacityAt(shape_, level); }
  size_t NodesWithPoints(uint32_t level) const {
    return CeilDiv<int64_t>(shape_.n, CapacityOf(level));
  }

  absl::StatusOr<Arrangement> Allocate(bool with_points) {
    Arrangement room;
    ASSIGN_OR_RETURN(room.rows, queue_.Allocate(positions_ * sizeof(uint32_t)));
    if (with_points) {
      ASSIGN_OR_RETURN(room.points, queue_.Allocate(positions_ * tree_.space.row_bytes()));
    }
    return room;
  }

  // The points in the order of the `entries` of PlacePoints.
  absl::StatusOr<Arrangement> Place(const Buffer& entries, bool with_points) {
    ASSIGN_OR_RETURN(const Arrangement placed, Allocate(with_points));
    RETURN_IF_ERROR(queue_.Launch(program_, "PlacePoints", ElementGrid(queue_.facts(), positions_),
                                  shape_, data_, entries, placed.points, placed.rows, positions_));
    return placed;
  }

  absl::Status EndLevel() {
    keys_in_tile_ += shape_.n;
    if (keys_in_tile_ < (queue_.facts().is_cpu ? kKeysPerCpuTile : kKeysPerGpuTile)) {
      return absl::OkStatus();
    }
    keys_in_tile_ = 0;
    return queue_.EndTile();
  }

  // Returns the key at each position.
  absl::StatusOr<Buffer> SplitOnCpu() {
    ASSIGN_OR_RETURN(const Buffer keys, queue_.Allocate(shape_.n * sizeof(uint64_t)));
    RETURN_IF_ERROR(
        queue_.Launch(program_, "NumberRows", ElementGrid(queue_.facts(), shape_.n), shape_, keys));
    for (uint32_t level = 0; level < shape_.depth;) {
      const uint32_t levels = CapacityOf(level) <= kMaxCachedNode ? shape_.depth - level : 1;
      RETURN_IF_ERROR(queue_.Launch(program_, "SplitSubtrees", {.groups = size_t{1} << level},
                                    shape_, data_, keys, tree_.splits, level, levels, cyclic_));
      RETURN_IF_ERROR(EndLevel());
      level += levels;
    }
    return keys;
  }

  absl::StatusOr<Arrangement> SplitOnGpu() {
    const bool with_points = MovesPoints(queue_.facts(), tree_.space);
    ASSIGN_OR_RETURN(Arrangement from, Place(/*entries=*/{}, with_points));
    ASSIGN_OR_RETURN(Arrangement to, Allocate(with_points));
    if (with_points && positions_ > shape_.n) {
      RETURN_IF_ERROR(CopyLastBlock(from.rows, to.rows));
      RETURN_IF_ERROR(CopyLastBlock(from.points, to.points));
    }
    uint32_t large_levels = 0;
    while (large_levels < shape_.depth &&
           CapacityOf(large_levels) > MaxSmallNode(shape_.leaf_size)) {
      ++large_levels;
    }
    if (large_levels > 0) {
      ASSIGN_OR_RETURN(const Buffer large_splits,
                       queue_.Allocate(NodesWithPoints(large_levels - 1) * sizeof(LargeSplit)));
      for (uint32_t level = 0; level < large_levels; ++level) {
        RETURN_IF_ERROR(SplitLargeNodes(level, large_splits, from, to));
        std::swap(from, to);
        RETURN_IF_ERROR(EndLevel());
      }
    }
    if (large_levels == shape_.depth) return from;
    RETURN_IF_ERROR(LaunchOnGpu("SplitSubtrees", size_t{1} << large_levels, from, large_levels,
                                cyclic_, to.rows, to.points));
    return to;
  }

  // The splits move only points, so the filling of the last block is copied beforehand.
  absl::Status CopyLastBlock(const Buffer& from, const Buffer& to) {
    const size_t bytes = from.size() / positions_ * LanesOf(queue_.facts());
    return queue_.Copy(from, from.size() - bytes, to, to.size() - bytes, bytes);
  }

  absl::Status SplitLargeNodes(uint32_t level, const Buffer& large_splits, const Arrangement& from,
                               const Arrangement& to) {
    RETURN_IF_ERROR(
        LaunchOnGpu("ChooseSplits", size_t{1} << level, from, large_splits, level, cyclic_));
    const uint32_t shares = CeilDiv(CapacityOf(level), int64_t{POINTS_IN_SHARE});
    // The last node may need fewer shares.
    const size_t full_nodes = shape_.n / CapacityOf(level);
    const size_t groups =
        full_nodes * shares + CeilDiv(shape_.n % CapacityOf(level), int64_t{POINTS_IN_SHARE});
    const uint32_t passes = CapacityOf(level) <= kMaxOnePassNode ? 1 : MAX_PASSES;
    for (uint32_t pass = 0; pass < passes; ++pass) {
      RETURN_IF_ERROR(LaunchOnGpu("CountKeys", groups, from, large_splits, level, shares, pass));
    }
    return LaunchOnGpu("DivideShares", groups, from, large_splits, level, shares, passes, to.rows,
                       to.points);
  }

  template <typename... Rest>
  absl::Status LaunchOnGpu(const char* kernel, size_t groups, const Arrangement& from,
                           const Rest&... rest) {
    return queue_.Launch(program_, kernel, {groups, kGroup}, shape_, data_, from.rows, from.points,
                         tree_.splits, rest...);
  }

  CommandQueue& queue_;
  const Buffer& data_;
  const Tree& tree_;
  const TreeShape shape_;
  const bool on_gpu_;
  // The number of points, rounded up to whole blocks.
  const uint32_t positions_;
  const Program program_;
  const uint32_t cyclic_;
  int64_t keys_in_tile_ = 0;
};

// Gives the tree new boxes and first rows, for the `eligible` points, or for all if that is null.
// Only a fit around all the points sets the splits' values, since copies of a tree share those.
absl::Status FitBoxes(CommandQueue& queue, Tree& tree, const Buffer& eligible) {
  const size_t nodes = std::max(int64_t{2} << tree.shape.depth, LanesOf(queue.facts()));
  ASSIGN_OR_RETURN(tree.boxes, queue.Allocate(nodes * 2 * tree.space.row_bytes()));
  ASSIGN_OR_RETURN(tree.first_rows, queue.Allocate(nodes * sizeof(uint32_t)));
  const Program program = BuildingProgram(queue.facts(), tree.space);
  RETURN_IF_ERROR(queue.Launch(
      program, "FitLeaves", ElementGrid(queue.facts(), tree.space.d << tree.shape.depth),
      tree.shape, tree.points, tree.rows, eligible, tree.boxes, tree.first_rows));
  for (uint32_t level = tree.shape.depth; level > 0;) {
    const uint32_t levels = std::min(level, kFittedLevels);
    level -= levels;
    const Grid subtrees = {size_t{1} << level, HasGpuShape(queue.facts()) ? kGroup : 1};
    RETURN_IF_ERROR(queue.Launch(program, "FitParents", subtrees, tree.shape, tree.boxes,
                                 tree.first_rows, eligible ? Buffer() : tree.splits, level,
                                 levels));
  }
  return absl::OkStatus();
}

absl::StatusOr<Rows> ShortenInTiles(CommandQueue& queue, const RowShortener& shortener,
                                    const Rows& given, int64_t width) {
  const auto tile = static_cast<int64_t>(
      kTileSeconds / ShorteningSecondsPerRow(queue.facts(), given.space, width) + 1);
  if (given.count <= tile) return shortener.Shorten(queue, given);
  const Space space = ShortSpace(given.space, width);
  ASSIGN_OR_RETURN(const Buffer all, queue.Allocate(given.count * space.row_bytes()));
  ASSIGN_OR_RETURN(const Buffer some, queue.Allocate(tile * space.row_bytes()));
  for (int64_t first = 0; first < given.count; first += tile) {
    ASSIGN_OR_RETURN(const Rows made, shortener.Shorten(queue, given, first,
                                                        std::min(tile, given.count - first), some));
    RETURN_IF_ERROR(queue.Copy(some, 0, all, first * space.row_bytes(), made.bytes()));
    RETURN_IF_ERROR(queue.EndTile());
  }
  return Rows(space, given.count, all);
}

}  // namespace

absl::StatusOr<Tree> BuildTree(CommandQueue& queue, const Rows& given,
                               const IndexOptions& options) {
  ASSIGN_OR_RETURN(const Rows points, InSearchType(queue, given));
  Tree tree;
  tree.space = points.space;
  tree.shape = ShapeOf(queue.facts(), points, options);
  ASSIGN_OR_RETURN(tree.splits, queue.Allocate(2 * tree.space.real_bytes() << tree.shape.depth));
  ASSIGN_OR_RETURN(const Arrangement placed,
                   Splitter(queue, points, tree, options.splitting).Run());
  tree.rows = placed.rows;
  tree.points = placed.points;
  RETURN_IF_ERROR(FitBoxes(queue, tree, /*eligible=*/{}));
  return tree;
}

absl::StatusOr<Tree> BuildShortTree(CommandQueue& queue, const Rows& given, const Axes& axes,
                                    const IndexOptions& options) {
  ASSIGN_OR_RETURN(RowShortener shortener, RowShortener::Upload(queue, axes));
  ASSIGN_OR_RETURN(const Rows short_rows, ShortenInTiles(queue, shortener, given, axes.width));
  ASSIGN_OR_RETURN(Tree tree, BuildTree(queue, short_rows, options));
  tree.shortener = std::move(shortener);
  return tree;
}

absl::StatusOr<Tree> Refit(CommandQueue& queue, Tree tree, const Buffer& eligible) {
  RETURN_IF_ERROR(FitBoxes(queue, tree, eligible));
  return tree;
}

Program BuildingProgram(const DeviceFacts& facts, const Space& space) {
  if (!HasGpuShape(facts)) return space.MakeProgramOfAnyMetric("knn/tree/build_cpu.cl");
  return space.MakeProgramOfAnyMetric("knn/tree/build_gpu.cl")
      .Define("MOVES_POINTS", MovesPoints(facts, space) ? 1 : 0);
}

size_t TreeKeptBytes(const DeviceFacts& facts, const Space& space, const IndexOptions& options) {
  const size_t leaf_size = LeafSize(facts, space, options);
  // Half of the leaves may be empty, so each that holds points stands for up to four boxes and two
  // splits.
  const size_t leaf_bytes = 4 * (2 * space.row_bytes() + sizeof(uint32_t)) + 4 * space.real_bytes();
  return space.row_bytes() + sizeof(uint32_t) + CeilDiv(leaf_bytes, leaf_size);
}

size_t TreeBuildBytes(const DeviceFacts& facts, const Space& space, const IndexOptions& options) {
  const size_t kept = TreeKeptBytes(facts, space, options);
  if (!HasGpuShape(facts)) return sizeof(uint64_t) + kept;
  // A GPU's splits take two arrangements, the tree's splits, and a LargeSplit for each large node.
  const int64_t leaf_size = LeafSize(facts, space, options);
  const size_t arrangement = sizeof(uint32_t) + (MovesPoints(facts, space) ? space.row_bytes() : 0);
  const size_t splitting = 2 * arrangement + CeilDiv(4 * space.real_bytes(), leaf_size) +
                           CeilDiv(sizeof(LargeSplit), MaxSmallNode(leaf_size));
  return std::max(splitting, sizeof(uint32_t) + kept);
}

}  // namespace clserve::knn
