#include "server/ops/knn/tree/tree.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/arithmetic.h"
#include "server/ops/knn/points.h"

namespace clserve::knn {
namespace {

constexpr size_t kGroup = SPLIT_GROUP;
// In the GPU shape one work-group finishes a node that it can sort in this much local memory.
constexpr size_t kSortedBytes = 16 * kKiB;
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
int64_t MaxSortedNode(const Space& space, int64_t leaf_size) {
  return std::min<int64_t>(kSortedBytes / space.neighbour_bytes(), 2 * kGroup * leaf_size);
}

// Divides the points among the nodes, as kernels/knn/tree/split.cl describes.
class Splitter {
 public:
  Splitter(CommandQueue& queue, const Rows& points, const Tree& tree, Splitting splitting)
      : queue_(queue),
        data_(points.values),
        tree_(tree),
        shape_(tree.shape),
        on_gpu_(HasGpuShape(queue.facts())),
        program_(tree.space.MakeProgramOfAnyMetric(on_gpu_ ? "knn/tree/split_gpu.cl"
                                                           : "knn/tree/split_cpu.cl")),
        cyclic_(splitting == Splitting::kCyclic ? 1 : 0) {}

  // Returns the key at each position.
  absl::StatusOr<Buffer> Run() {
    ASSIGN_OR_RETURN(keys_, queue_.Allocate(shape_.n * sizeof(uint64_t)));
    RETURN_IF_ERROR(queue_.Launch(program_, "NumberRows", ElementGrid(queue_.facts(), shape_.n),
                                  shape_, keys_));
    if (shape_.depth == 0) return keys_;
    RETURN_IF_ERROR(on_gpu_ ? SplitOnGpu() : SplitOnCpu());
    return keys_;
  }

 private:
  int64_t CapacityOf(uint32_t level) const { return CapacityAt(shape_, level); }

  absl::Status EndLevel() {
    keys_in_tile_ += shape_.n;
    if (keys_in_tile_ < (queue_.facts().is_cpu ? kKeysPerCpuTile : kKeysPerGpuTile)) {
      return absl::OkStatus();
    }
    keys_in_tile_ = 0;
    return queue_.EndTile();
  }

  absl::Status SplitOnCpu() {
    for (uint32_t level = 0; level < shape_.depth;) {
      const uint32_t levels = CapacityOf(level) <= kMaxCachedNode ? shape_.depth - level : 1;
      RETURN_IF_ERROR(queue_.Launch(program_, "SplitSubtrees", {.groups = size_t{1} << level},
                                    shape_, data_, keys_, tree_.splits, level, levels, cyclic_));
      RETURN_IF_ERROR(EndLevel());
      level += levels;
    }
    return absl::OkStatus();
  }

  absl::Status SplitOnGpu() {
    const int64_t max_sorted = MaxSortedNode(tree_.space, shape_.leaf_size);
    uint32_t sorted_level = 0;
    while (sorted_level < shape_.depth && CapacityOf(sorted_level) > max_sorted) {
      ++sorted_level;
    }
    if (sorted_level > 0) RETURN_IF_ERROR(SplitLargeNodes(sorted_level));
    if (sorted_level == shape_.depth) return absl::OkStatus();
    const size_t list_bytes = CapacityOf(sorted_level) * tree_.space.neighbour_bytes();
    return queue_.Launch(program_, "SplitSubtrees", {size_t{1} << sorted_level, kGroup}, shape_,
                         data_, keys_, tree_.splits, sorted_level, cyclic_, LocalBytes{list_bytes});
  }

  // Splits the first `levels`.
  absl::Status SplitLargeNodes(uint32_t levels) {
    const auto nodes_with_points = [&](uint32_t level) -> size_t {
      return CeilDiv<int64_t>(shape_.n, CapacityOf(level));
    };
    ASSIGN_OR_RETURN(Buffer divided, queue_.Allocate(keys_.size()));
    ASSIGN_OR_RETURN(const Buffer large_splits,
                     queue_.Allocate(nodes_with_points(levels - 1) * sizeof(LargeSplit)));
    for (uint32_t level = 0; level < levels; ++level) {
      RETURN_IF_ERROR(queue_.Launch(program_, "ChooseSplits", {size_t{1} << level, kGroup}, shape_,
                                    data_, keys_, tree_.splits, large_splits, level, cyclic_));
      const uint32_t shares = CeilDiv(CapacityOf(level), int64_t{KEYS_IN_SHARE});
      const Grid over_shares = {nodes_with_points(level) * shares, kGroup};
      uint32_t passes = 0;
      for (const uint32_t shift : {56, 48, 40, 32, 24, 16, 8, 0}) {
        const bool zero_in_every_row = shift < 32 && (shape_.n - 1) >> shift == 0;
        if (zero_in_every_row) continue;
        RETURN_IF_ERROR(queue_.Launch(program_, "CountDigits", over_shares, shape_, data_, keys_,
                                      tree_.splits, large_splits, level, shares, passes++, shift));
      }
      RETURN_IF_ERROR(queue_.Launch(program_, "DivideKeys", over_shares, shape_, keys_, divided,
                                    large_splits, level, shares, passes));
      std::swap(keys_, divided);
      RETURN_IF_ERROR(EndLevel());
    }
    return absl::OkStatus();
  }

  CommandQueue& queue_;
  const Buffer& data_;
  const Tree& tree_;
  const TreeShape shape_;
  const bool on_gpu_;
  const Program program_;
  const uint32_t cyclic_;
  int64_t keys_in_tile_ = 0;
  Buffer keys_;
};

absl::Status PlacePoints(CommandQueue& queue, const Rows& points, const Buffer& keys, Tree& tree) {
  const uint32_t positions = RoundUp(points.count, LanesOf(queue.facts()));
  ASSIGN_OR_RETURN(tree.points, queue.Allocate(positions * tree.space.row_bytes()));
  ASSIGN_OR_RETURN(tree.rows, queue.Allocate(positions * sizeof(uint32_t)));
  return queue.Launch(tree.space.MakeProgramOfAnyMetric("knn/tree/arrange.cl"), "PlacePoints",
                      ElementGrid(queue.facts(), positions), tree.shape, points.values, keys,
                      tree.points, tree.rows, positions);
}

// Gives the tree new boxes and first rows, for the `eligible` points, or for all if that is null.
// Only a fit around all the points sets the splits' values, since copies of a tree share those.
absl::Status FitBoxes(CommandQueue& queue, Tree& tree, const Buffer& eligible) {
  const size_t nodes = std::max(int64_t{2} << tree.shape.depth, LanesOf(queue.facts()));
  ASSIGN_OR_RETURN(tree.boxes, queue.Allocate(nodes * 2 * tree.space.row_bytes()));
  ASSIGN_OR_RETURN(tree.first_rows, queue.Allocate(nodes * sizeof(uint32_t)));
  const Program program = tree.space.MakeProgramOfAnyMetric("knn/tree/arrange.cl");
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

}  // namespace

absl::StatusOr<Tree> BuildTree(CommandQueue& queue, const Rows& given,
                               const IndexOptions& options) {
  ASSIGN_OR_RETURN(const Rows points, InSearchType(queue, given));
  Tree tree;
  tree.space = points.space;
  tree.shape = ShapeOf(queue.facts(), points, options);
  ASSIGN_OR_RETURN(tree.splits, queue.Allocate(2 * tree.space.real_bytes() << tree.shape.depth));
  ASSIGN_OR_RETURN(const Buffer keys, Splitter(queue, points, tree, options.splitting).Run());
  RETURN_IF_ERROR(PlacePoints(queue, points, keys, tree));
  RETURN_IF_ERROR(FitBoxes(queue, tree, /*eligible=*/{}));
  return tree;
}

absl::StatusOr<Tree> Refit(CommandQueue& queue, Tree tree, const Buffer& eligible) {
  RETURN_IF_ERROR(FitBoxes(queue, tree, eligible));
  return tree;
}

size_t TreeKeptBytes(const DeviceFacts& facts, const Space& space, const IndexOptions& options) {
  const size_t leaf_size = LeafSize(facts, space, options);
  // Half of the leaves may be empty, so each that holds points stands for up to four boxes and two
  // splits.
  const size_t leaf_bytes = 4 * (2 * space.row_bytes() + sizeof(uint32_t)) + 4 * space.real_bytes();
  return space.row_bytes() + sizeof(uint32_t) + CeilDiv(leaf_bytes, leaf_size);
}

size_t TreeBuildBytes(const DeviceFacts& facts, const Space& space, const IndexOptions& options) {
  // A GPU's splits take a second key, and a LargeSplit for each large node. Only the keys remain.
  const int64_t large_node = MaxSortedNode(space, LeafSize(facts, space, options));
  const size_t splitting = sizeof(uint64_t) + CeilDiv(sizeof(LargeSplit), large_node);
  return sizeof(uint64_t) + std::max(TreeKeptBytes(facts, space, options), splitting);
}

}  // namespace clserve::knn
