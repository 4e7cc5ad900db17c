#include "server/ops/knn/tree_supply.h"

#include <algorithm>
#include <utility>

#include "server/ops/knn/short_rows/find_axes.h"
#include "server/ops/knn/tree/walk.h"

namespace clserve::knn {
namespace {

// With more dimensions than this, a tree is seldom of use.
constexpr int64_t kMaxPlannedTreeDims = 16;
// A sample's prediction is rough, so an index builds a tree that looks up to this many times slower
// than brute force.
constexpr double kBenefitOfDoubt = 1.5;
// A search of points may spend this share of its time on trying trees on a sample.
constexpr double kSamplingShare = 0.1;
// An index may take as long as this many of its searches to look for short rows.
constexpr double kSearchesSpentLooking = 4;

// Whether a walk would take less than `to_beat` seconds, if the answer is the same for any data.
// Empty if it depends on how many dimensions the points really fill.
std::optional<bool> TreeBeatsForAnyData(const Workload& work, double to_beat) {
  if (work.WalkSeconds(Pruning::OfNormalData(work.facts, work.space.d)) < to_beat) return true;
  if (work.WalkSeconds(Pruning::OfNormalData(work.facts, 1)) >= to_beat) return false;
  return std::nullopt;
}

// Builds a small tree of a sample of the points, and measures how well it prunes.
absl::StatusOr<Pruning> PruningOfSample(CommandQueue& queue, const Points& points, const Axes* axes,
                                        const Workload& work) {
  ASSIGN_OR_RETURN(const Rows some, points.Sample(queue, work.OfSample().n));
  ASSIGN_OR_RETURN(const MeasuredTree measured, BuildAndMeasure(queue, some, axes, {}, true));
  return measured.pruning;
}

// The most time that PruningOfSample takes.
double SamplingSeconds(const Workload& work) {
  const Workload sample = work.OfSample();
  return sample.BuildSeconds() + sample.OfProbe().WalkSeconds(sample.n);
}

}  // namespace

bool AllowsTree(const Space& space, const IndexOptions& options) {
  return options.algorithm != Algorithm::kBruteForce && space.rule().of_differences();
}

bool PlansTree(const Space& space, const IndexOptions& options) {
  return AllowsTree(space, options) &&
         (options.algorithm == Algorithm::kKdTree || space.d <= kMaxPlannedTreeDims);
}

size_t TreePeakBytes(const DeviceFacts& facts, const Space& space, const IndexOptions& options,
                     DataType held) {
  return TreeBuildBytes(facts, space, options) + (held == space.type ? 0 : space.row_bytes());
}

absl::StatusOr<TreePtr> TreeSupply::TreeFor(CommandQueue& queue, const Points& points,
                                            const Workload& work, double without_tree) {
  ASSIGN_OR_RETURN(TreePtr tree, ShortTreeFor(queue, points, work, without_tree));
  if (tree != nullptr) return tree;
  return FullTreeFor(queue, points, work, without_tree);
}

absl::StatusOr<TreePtr> TreeSupply::FullTreeFor(CommandQueue& queue, const Points& points,
                                                const Workload& work, double without_tree) {
  if (full_.of_one_search != nullptr) return full_.of_one_search;
  if (TreePtr tree = full_.cache.Find()) {
    return PlansTree(work.space, options_) || queue.TryHold(&full_, tree->bytes()) ? tree : nullptr;
  }
  const std::optional<size_t> unplanned = UnplannedBytes(points, work);
  if (!unplanned) return nullptr;
  ASSIGN_OR_RETURN(const bool pays,
                   is_forced() ? true : FullTreePays(queue, points, work, without_tree));
  if (!pays) return nullptr;
  return Fill(queue, full_, work, *unplanned, [&]() -> absl::StatusOr<MeasuredTree> {
    ASSIGN_OR_RETURN(const Rows rows, points.All(queue));
    if (use_.reused) return BuildAndMeasure(queue, rows, nullptr, options_, false);
    // The tree is not measured, which would mean a wait. It keeps the estimate that justified it.
    ASSIGN_OR_RETURN(Tree tree, BuildTree(queue, rows, options_));
    const Pruning guess =
        KnownPruningOfFullRows().value_or(Pruning::OfNormalData(work.facts, work.space.d));
    return MeasuredTree{std::move(tree), guess};
  });
}

TreePtr TreeSupply::FindSpare(const Points& points) const {
  if (TreePtr tree = points.on_device() ? short_.cache.Find() : nullptr) return tree;
  return PlansTree(points.space(), options_) ? nullptr : full_.cache.Find();
}

absl::StatusOr<TreePtr> TreeSupply::ShortTreeFor(CommandQueue& queue, const Points& points,
                                                 const Workload& work, double without_tree) {
  if (work.space.d <= kMaxTreeWidth || work.space.rule().screen != kProofOfDistances ||
      !points.on_device() || !MayLookForAxes(work.facts, work.space, work.n)) {
    return nullptr;
  }
  if (short_.of_one_search != nullptr) return short_.of_one_search;
  if (TreePtr tree = short_.cache.Find()) {
    return queue.TryHold(&short_, tree->bytes()) ? tree : nullptr;
  }
  RETURN_IF_ERROR(ConsiderShortRows(queue, points, work, without_tree));
  if (!has_short_rows_) return nullptr;
  const Workload shortened = work.OfWidth(short_rows_->axes.width);
  const std::optional<size_t> unplanned = UnplannedBytes(points, shortened);
  if (!unplanned || !Pays(shortened, short_rows_->pruning, without_tree)) return nullptr;
  return Fill(queue, short_, work, *unplanned, [&] {
    return BuildAndMeasure(queue, *points.on_device(), &short_rows_->axes, options_, false);
  });
}

absl::Status TreeSupply::ConsiderShortRows(CommandQueue& queue, const Points& points,
                                           const Workload& work, double without_tree) {
  if (has_looked_for_short_rows_) return absl::OkStatus();
  // Looking may be in vain, so it must take little time beside the searches that it could help. It
  // tries three trees on a sample.
  const Workload narrowest = work.OfWidth(kWidthStep);
  const double looking = LookingSeconds(work.facts, work.space) + 3 * SamplingSeconds(narrowest);
  const bool has_time = use_.reused ? is_forced() || looking < kSearchesSpentLooking * without_tree
                                    : looking < kSamplingShare * without_tree;
  if (!has_time || !Pays(narrowest, Pruning::OfNormalData(work.facts, 1), without_tree) ||
      !UnplannedBytes(points, narrowest) || has_looked_for_short_rows_.exchange(true)) {
    return absl::OkStatus();
  }
  absl::StatusOr<std::optional<ShortRows>> chosen = ChooseShortRows(queue, points, work);
  // A call that is cancelled leaves the question to the next.
  has_looked_for_short_rows_ = chosen.ok();
  ASSIGN_OR_RETURN(short_rows_, std::move(chosen));
  has_short_rows_ = short_rows_.has_value();
  return absl::OkStatus();
}

absl::StatusOr<bool> TreeSupply::FullTreePays(CommandQueue& queue, const Points& points,
                                              const Workload& work, double without_tree) {
  if (const std::optional<bool> beats =
          TreeBeatsForAnyData(work, SecondsToBeat(work, without_tree))) {
    return *beats;
  }
  if (!use_.reused && !KnownPruningOfFullRows() &&
      SamplingSeconds(work) > kSamplingShare * without_tree) {
    return false;
  }
  ASSIGN_OR_RETURN(const Pruning pruning, PruningOfFullRows(queue, points, work));
  // If the sample's walks visited every point, nothing suggests that a larger tree would prune. For
  // a lone query it could still come within the benefit of the doubt, and would never be used.
  const int64_t sampled = work.OfSample().n;
  const bool prunes = pruning.Visits(sampled, Pruning::kMeasuredK) < static_cast<double>(sampled);
  return prunes && Pays(work, pruning, without_tree);
}

absl::StatusOr<Pruning> TreeSupply::PruningOfFullRows(CommandQueue& queue, const Points& points,
                                                      const Workload& work) {
  const MutexLock lock(sampling_);
  if (!pruning_of_full_rows_) {
    ASSIGN_OR_RETURN(pruning_of_full_rows_, PruningOfSample(queue, points, nullptr, work));
  }
  return *pruning_of_full_rows_;
}

std::optional<Pruning> TreeSupply::KnownPruningOfFullRows() {
  const MutexLock lock(sampling_);
  return pruning_of_full_rows_;
}

// Tries a sample's tree at each width. Empty if a tree of full rows would be faster than all.
absl::StatusOr<std::optional<TreeSupply::ShortRows>> TreeSupply::ChooseShortRows(
    CommandQueue& queue, const Points& points, const Workload& work) {
  ASSIGN_OR_RETURN(const std::optional<PrincipalAxes> principal,
                   LookForAxes(queue, points, /*most_directions=*/kMaxTreeWidth));
  if (!principal) return std::nullopt;
  RETURN_IF_ERROR(queue.EndTile());
  double to_beat = INFINITY;
  if (UnplannedBytes(points, work)) {
    ASSIGN_OR_RETURN(const Pruning pruning, PruningOfFullRows(queue, points, work));
    to_beat = work.WalkSeconds(pruning);
  }
  std::optional<ShortRows> best;
  for (int64_t width = kWidthStep; width <= kMaxTreeWidth; width += kWidthStep) {
    Axes axes = principal->Unmixed(width);
    const Workload shortened = work.OfWidth(width);
    if (axes.error > kMaxAxesError || !UnplannedBytes(points, shortened)) continue;
    ASSIGN_OR_RETURN(const Pruning pruning, PruningOfSample(queue, points, &axes, shortened));
    if (shortened.WalkSeconds(pruning) >= to_beat) continue;
    to_beat = shortened.WalkSeconds(pruning);
    best = {std::move(axes), pruning};
  }
  return best;
}

double TreeSupply::SecondsToBeat(const Workload& work, double without_tree) const {
  return use_.reused ? without_tree : without_tree - work.BuildSeconds();
}

bool TreeSupply::Pays(const Workload& work, const Pruning& of_sample, double without_tree) const {
  return is_forced() || work.WalkSeconds(of_sample) <
                            (use_.reused ? kBenefitOfDoubt : 1) * SecondsToBeat(work, without_tree);
}

std::optional<size_t> TreeSupply::UnplannedBytes(const Points& points, const Workload& work) const {
  if (work.width == 0 && PlansTree(work.space, options_)) return 0;
  if (!points.on_device()) return std::nullopt;
  const Space space = work.TreeSpace();
  const size_t each = work.width > 0
                          ? space.row_bytes() + TreeBuildBytes(work.facts, space, options_)
                          : TreePeakBytes(work.facts, space, options_, points.on_device()->type);
  // The trees of all the partitions together may take an eighth of the budget.
  const size_t all = std::max(work.n, use_.segment_points) * each;
  if (all > work.facts.budget_bytes / 8 || work.n * each > work.facts.max_buffer_bytes) return {};
  return work.n * each + (work.width > 0 ? Axes::BytesFor(work.space.d, work.width) : 0);
}

absl::StatusOr<TreePtr> TreeSupply::Fill(CommandQueue& queue, Slot& slot, const Workload& work,
                                         size_t unplanned,
                                         absl::FunctionRef<absl::StatusOr<MeasuredTree>()> build) {
  // A search gives up its claims after each partition, so the tree of one among several must be
  // evictable too. Otherwise a search has one tree at a time, and its queue can be the claim's key.
  const bool is_evictable = use_.reused || work.n < use_.segment_points;
  const void* key = is_evictable ? static_cast<const void*>(&slot) : &queue;
  if (unplanned > 0 && !queue.TryClaim(key, unplanned)) return nullptr;
  if (is_evictable) return slot.cache.GetOrBuild(queue, build);
  ASSIGN_OR_RETURN(MeasuredTree built, build());
  return slot.of_one_search = std::make_shared<const MeasuredTree>(std::move(built));
}

}  // namespace clserve::knn
