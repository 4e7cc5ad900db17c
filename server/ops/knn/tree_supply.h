// Decides whether to build a tree for some points, and of which rows, and keeps what it builds.
#pragma once

#include <atomic>
#include <optional>

#include "absl/functional/function_ref.h"
#include "common/mutex.h"
#include "server/ops/knn/searcher.h"
#include "server/ops/knn/workload.h"
#include "server/values/device_cache.h"

namespace clserve::knn {

// Whether a search may use a tree at all.
bool AllowsTree(const Space& space, const IndexOptions& options);
// Whether a search reserves memory for a tree. Otherwise a tree is built only in spare room.
bool PlansTree(const Space& space, const IndexOptions& options);

// The device memory for each point while a tree is built, from points that the device holds in type
// `held`.
size_t TreePeakBytes(const DeviceFacts& facts, const Space& space, const IndexOptions& options,
                     DataType held);

// If the points are reused, the time to build a tree does not count against it, and the device may
// evict it between searches. Otherwise a single task must repay it. Thread-safe if they are reused.
class TreeSupply {
 public:
  TreeSupply(const IndexOptions& options, SearcherUse use) : options_(options), use_(use) {}

  // Returns the fastest tree for `work`, which takes `without_tree` seconds by brute force. It
  // builds the tree if that pays. Null if it does not, or if there is no room.
  absl::StatusOr<TreePtr> TreeFor(CommandQueue& queue, const Points& points, const Workload& work,
                                  double without_tree);
  // The same, but never a tree of short rows.
  absl::StatusOr<TreePtr> FullTreeFor(CommandQueue& queue, const Points& points,
                                      const Workload& work, double without_tree);

  // As Searcher::FindSpareTree.
  TreePtr FindSpare(const Points& points) const;

  bool is_forced() const { return options_.algorithm == Algorithm::kKdTree; }
  size_t HeldBytes() const { return full_.cache.bytes() + short_.cache.bytes(); }

 private:
  // The short rows that suit a tree of these points best, and how well a sample's tree pruned.
  struct ShortRows {
    Axes axes;
    Pruning pruning;
  };

  struct Slot {
    DeviceCache<MeasuredTree> cache;
    // In place of that, if the points are all that one search has.
    TreePtr of_one_search;
  };

  absl::StatusOr<TreePtr> ShortTreeFor(CommandQueue& queue, const Points& points,
                                       const Workload& work, double without_tree);
  absl::Status ConsiderShortRows(CommandQueue& queue, const Points& points, const Workload& work,
                                 double without_tree);
  absl::StatusOr<bool> FullTreePays(CommandQueue& queue, const Points& points, const Workload& work,
                                    double without_tree);
  // Measures a sample's tree once.
  absl::StatusOr<Pruning> PruningOfFullRows(CommandQueue& queue, const Points& points,
                                            const Workload& work);
  absl::StatusOr<std::optional<ShortRows>> ChooseShortRows(CommandQueue& queue,
                                                           const Points& points,
                                                           const Workload& work);

  std::optional<Pruning> KnownPruningOfFullRows();

  // The time within which a walk must end for its tree to be worth building.
  double SecondsToBeat(const Workload& work, double without_tree) const;
  // Whether to build a tree like that of a sample.
  bool Pays(const Workload& work, const Pruning& of_sample, double without_tree) const;
  // The memory that a tree needs beyond the search's plan. Empty if it may not have that much.
  std::optional<size_t> UnplannedBytes(const Points& points, const Workload& work) const;
  // Fills `slot` by `build`, if it can have the `unplanned` bytes. Otherwise returns null.
  absl::StatusOr<TreePtr> Fill(CommandQueue& queue, Slot& slot, const Workload& work,
                               size_t unplanned,
                               absl::FunctionRef<absl::StatusOr<MeasuredTree>()> build);

  const IndexOptions options_;
  const SearcherUse use_;
  Slot full_;
  Slot short_;
  // It is held while a sample's tree is built. That is too short to end a tile, so the holder never
  // waits for its turn behind a job that waits for this lock.
  Mutex sampling_;
  std::optional<Pruning> pruning_of_full_rows_ ABSL_GUARDED_BY(sampling_);
  // One search takes up the question of short rows. Others do without them until it has an answer.
  std::atomic<bool> has_looked_for_short_rows_ = false;
  std::atomic<bool> has_short_rows_ = false;
  // Written once, before that becomes true.
  std::optional<ShortRows> short_rows_;
};

}  // namespace clserve::knn
