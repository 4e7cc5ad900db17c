#include "server/ops/knn/choice.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>
#include <utility>

#include "server/base/mutex.h"
#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/listed_queries.h"
#include "server/ops/knn/tree/refits.h"
#include "server/ops/knn/tree/walk.h"
#include "server/ops/knn/workload.h"
#include "server/values/device_cache.h"

namespace clserve::knn {
namespace {

// With more dimensions than this, a tree is seldom of use.
constexpr int64_t kMaxPlannedTreeDims = 16;
// Trial walks may take this fraction of the time of the search that they are made for.
constexpr double kMeasuringShare = 0.05;
// A search for more neighbours than this makes no trial walks.
constexpr int64_t kMaxProbedK = 256;
// Hardly any query makes this many times the mean number of visits.
constexpr double kWorstOverMean = 16;
// Most queries make fewer than this many times the mean.
constexpr double kHardOverMean = 3;
// However many points a bitmap leaves out, hiding them takes no longer than hiding this share.
constexpr double kMostHiddenShare = 0.4;
// The assumed chance that a filter leaves out just the points nearest to the queries.
constexpr double kChanceOfWorstFilter = 0.25;
// A walk waits for each point's bit, which makes a visit of points that are left out about this
// many times slower.
constexpr double kSlowdownByBitmap = 5;

using TreePtr = std::shared_ptr<const MeasuredTree>;

// As many queries as take a tile's time, but at least enough to fill the device several times.
int64_t QueriesPerTile(const Workload& work, double visits) {
  const int64_t fills_device = work.facts.compute_units * (work.facts.is_cpu ? 4 : 128);
  return std::max(fills_device,
                  static_cast<int64_t>(work.m * kTileSeconds / work.WalkSeconds(visits)));
}

// How many points a walk passes to find `k` eligible ones, if an evenly scattered `share` of the
// points is eligible.
int64_t PointsToPass(int64_t k, double share) {
  return std::llround(static_cast<double>(k) / share);
}

// The visits after which a query counts as far harder than the rest, which make `visits` on
// average.
int64_t EarlyBudget(const Workload& work, double visits) {
  return work.LeastVisitBudget() + static_cast<int64_t>(kWorstOverMean * visits);
}

// A query in a region that a bitmap has emptied visits all the points there. It stops after these
// visits, when queries like it have lost as much time as refitting the tree takes.
int64_t BudgetBeforeRefit(const Workload& work, double visits) {
  const double visit = VisitSeconds(work.facts, work.space, work.m);
  const double lost = work.RefitSeconds() / (kSlowdownByBitmap * visit);
  return std::max(EarlyBudget(work, visits), static_cast<int64_t>(lost));
}

// Whether a walk goes on to its end however long that takes, so that the search need not wait to
// hear of queries that gave up. That is for the small segments after an index's first, where such
// waits would cost more than the walks, if even a walk of every point is short.
bool WalksToTheEnd(const Workload& work, const SearchTask& task, double visits) {
  return task.limits && visits * kWorstOverMean < work.VisitBudget() &&
         work.WalkSeconds(2.0 * work.n) < kTileSeconds &&
         (task.eligible == nullptr || task.eligible->excluded() < work.LeastVisitBudget());
}

// The visits after which a query's first walk stops. If that is before its whole budget is spent,
// the query goes on with WalkAgain. `expects_emptied` says that a bitmap has probably emptied the
// region around the queries.
int64_t FirstBudget(const Workload& work, const SearchTask& task, double visits,
                    bool expects_emptied) {
  const int64_t budget = work.VisitBudget();
  if (expects_emptied) return std::min(budget, static_cast<int64_t>(kHardOverMean * visits));
  // Tiles are sized for the expected visits, so far harder queries could hold the device for long.
  if (work.WalkSeconds(budget) > kWorstOverMean * kTileSeconds) {
    return std::min(budget, EarlyBudget(work, visits));
  }
  return task.eligible != nullptr ? std::min(budget, BudgetBeforeRefit(work, visits)) : budget;
}

// Walks the queries that `stopped` early again, with their whole budget and in smaller tiles. The
// tree is refitted first if visiting the points that are left out could take them longer than that.
absl::StatusOr<GivenUp> WalkAgain(CommandQueue& queue, const TreePtr& whole, Refits& refits,
                                  const SearchTask& task, const Workload& work,
                                  const GivenUp& stopped) {
  SharedTree tree(whole, &whole->tree);
  if (task.eligible != nullptr) {
    const double at_worst = kSlowdownByBitmap * static_cast<double>(task.eligible->excluded()) *
                            VisitSeconds(work.facts, work.space, stopped.count);
    if (at_worst > work.RefitSeconds()) {
      ASSIGN_OR_RETURN(tree, refits.Make(queue, tree, *task.eligible));
    }
  }
  const int64_t budget = work.VisitBudget();
  ASSIGN_OR_RETURN(const QueuedWalk walk,
                   WalkTree(queue, *tree, task, {budget, QueriesPerTile(work, budget), stopped}));
  return walk.Wait(queue);
}

// Searches with a tree if the options say so or it is predicted to be faster, else by brute force.
// The two kinds below differ in when they build a tree, and where they keep it.
class TreeOrBruteForce : public Searcher {
 public:
  TreeOrBruteForce(const IndexOptions& options, SearcherUse use)
      : options_(options), segment_points_(use.segment_points), brute_force_(MakeBruteForce(use)) {}

  absl::Status Build(CommandQueue& queue, const Points& points) override {
    // In many dimensions a tree competes with a screen of short rows. Brute force is built first,
    // since that finds out whether short rows help.
    if (!PlansTree(points.space(), options_)) RETURN_IF_ERROR(brute_force_->Build(queue, points));
    for (const int64_t m : {kLargeBatch, int64_t{1}}) {
      const Workload work{queue.facts(), points.space(), points.count(), m,
                          std::min(Pruning::kMeasuredK, points.count())};
      ASSIGN_OR_RETURN(const TreePtr tree, TreeFor(queue, points, work));
      if (tree == nullptr || !PrefersTree(work, tree->pruning.Visits(work.n, work.k))) {
        RETURN_IF_ERROR(brute_force_->Build(queue, points));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<QueuedSearch> Begin(CommandQueue& queue, const Points& points,
                                     const SearchTask& task) override {
    const Workload work{queue.facts(), points.space(), points.count(), task.queries.count, task.k};
    ASSIGN_OR_RETURN(const TreePtr tree, TreeFor(queue, points, work));
    if (tree == nullptr) return brute_force_->Begin(queue, points, task);
    ASSIGN_OR_RETURN(const double visits, ExpectedVisits(queue, *tree, task, work));
    if (!PrefersTree(work, visits)) return brute_force_->Begin(queue, points, task);

    SharedTree fitted(tree, &tree->tree);
    if (WalksToTheEnd(work, task, visits)) {
      RETURN_IF_ERROR(WalkTree(queue, *fitted, task, {INT64_MAX, work.m}).status());
      return QueuedSearch{Algorithm::kKdTree};
    }
    if (task.eligible != nullptr) fitted = refits_.Find(queue, fitted, *task.eligible);
    const bool may_be_emptied = task.eligible != nullptr && fitted.get() == &tree->tree;
    const int64_t budget = work.VisitBudget();
    int64_t first_budget =
        FirstBudget(work, task, visits, may_be_emptied && last_bitmap_emptied_region_);
    // Boxes that fit a bitmap which is used again will serve many searches.
    if (may_be_emptied &&
        last_bitmap_.exchange(task.eligible->identity) == task.eligible->identity) {
      first_budget = std::min(first_budget, EarlyBudget(work, visits));
    }
    ASSIGN_OR_RETURN(const QueuedWalk walk,
                     WalkTree(queue, *fitted, task, {first_budget, QueriesPerTile(work, visits)}));
    const QueuedSearch queued{
        Algorithm::kKdTree, [=, this, &queue, &points, &task]() -> absl::StatusOr<bool> {
          ASSIGN_OR_RETURN(GivenUp given_up, walk.Wait(queue));
          if (!task.is_filtered) many_gave_up_last_time_ = given_up.count > work.m / kWorstOverMean;
          if (may_be_emptied) last_bitmap_emptied_region_ = 2 * given_up.count > work.m;
          if (given_up.count == 0) return false;
          if (first_budget < budget) {
            ASSIGN_OR_RETURN(given_up, WalkAgain(queue, tree, refits_, task, work, given_up));
          }
          RETURN_IF_ERROR(FinishByBruteForce(queue, points, task, given_up));
          return true;
        }};
    if (visits * kWorstOverMean < budget) return queued;
    // Some query will probably give up, and whatever the caller queued behind the walk would have
    // to be done again. So the search is completed here.
    RETURN_IF_ERROR(queued.Complete().status());
    return QueuedSearch{Algorithm::kKdTree};
  }

  absl::StatusOr<TreeOrScreen> TreeOrScreenFor(CommandQueue& queue, const Points& points,
                                               int64_t queries) override {
    const Workload work{queue.facts(), points.space(), points.count(), queries,
                        std::min(Pruning::kMeasuredK, points.count())};
    ASSIGN_OR_RETURN(const TreePtr tree, TreeFor(queue, points, work));
    if (tree == nullptr || !PrefersTree(work, tree->pruning.Visits(work.n, work.k))) {
      return brute_force_->TreeOrScreenFor(queue, points, queries);
    }
    return TreeOrScreen{.tree = {tree, &tree->tree}};
  }

  std::shared_ptr<const Screen> FindScreen(CommandQueue& queue, const Points& points) override {
    return brute_force_->FindScreen(queue, points);
  }

  size_t HeldBytes() const override { return brute_force_->HeldBytes() + refits_.HeldBytes(); }

 protected:
  // Returns the tree, which it builds if that pays. Null if it does not, or if there is no room.
  virtual absl::StatusOr<TreePtr> TreeFor(CommandQueue& queue, const Points& points,
                                          const Workload& work) = 0;
  // The predicted time of this search by brute force, which a tree must beat.
  virtual double SecondsWithoutTree(const Workload& work) const = 0;

  const IndexOptions& options() const { return options_; }
  const BruteForceSearcher& brute_force_searcher() const { return *brute_force_; }
  bool tree_is_forced() const { return options_.algorithm == Algorithm::kKdTree; }

  // Whether a walk would take less than `to_beat` seconds, if the answer is the same for any data.
  // Empty if it depends on how many dimensions the points really fill.
  static std::optional<bool> TreeBeatsForAnyData(const Workload& work, double to_beat) {
    if (work.WalkSeconds(Pruning::OfNormalData(work.facts, work.space.d)) < to_beat) return true;
    if (work.WalkSeconds(Pruning::OfNormalData(work.facts, 1)) >= to_beat) return false;
    return std::nullopt;
  }

  // Builds a small tree of a sample of the points, and measures how well it prunes.
  static absl::StatusOr<Pruning> PruningOfSample(CommandQueue& queue, const Points& points,
                                                 const Workload& work) {
    ASSIGN_OR_RETURN(const Rows some, points.Sample(queue, work.OfSample().n));
    ASSIGN_OR_RETURN(const MeasuredTree measured, BuildAndMeasure(queue, some, {}, true));
    return measured.pruning;
  }

  // The memory that a tree needs beyond the search's plan. Empty if it may not have that much.
  std::optional<size_t> UnplannedBytes(const Points& points, const Workload& work) const {
    if (PlansTree(work.space, options_)) return 0;
    if (!points.on_device()) return std::nullopt;
    const size_t each = TreePeakBytes(work.facts, work.space, options_, points.on_device()->type);
    // The trees of all the partitions together may take an eighth of the budget.
    const size_t all = std::max(work.n, segment_points_) * each;
    if (all > work.facts.budget_bytes / 8 || work.n * each > work.facts.max_buffer_bytes) return {};
    return work.n * each;
  }

 private:
  bool PrefersTree(const Workload& work, double visits) const {
    return tree_is_forced() || work.WalkSeconds(visits) < SecondsWithoutTree(work);
  }

  // Predicts the mean visits of a query. Queries may be unlike the points, or have a limit, so a
  // long search first walks a few of its own. It skips that if the tree wins by far and few queries
  // gave up in the last search.
  absl::StatusOr<double> ExpectedVisits(CommandQueue& queue, const MeasuredTree& tree,
                                        const SearchTask& task, const Workload& work) const {
    const double visits = tree.pruning.Visits(work.n, PointsToPass(work.k, task.eligible_share()));
    const double brute_force = SecondsWithoutTree(work);
    if (!many_gave_up_last_time_ && work.WalkSeconds(kWorstOverMean * visits) < brute_force)
      return visits;
    const double seconds = std::min(work.WalkSeconds(visits), brute_force);
    const int64_t budget = work.VisitBudget();
    const double probing = work.OfProbe().WalkSeconds(std::min<double>(visits, budget));
    if (task.eligible != nullptr || work.k > kMaxProbedK || probing > kMeasuringShare * seconds)
      return visits;
    return ProbeVisits(queue, tree.tree, task.queries, work, task.limit, budget);
  }

  // Finishes the queries that gave up. Each counts as rescanned once, whatever brute force needs.
  absl::Status FinishByBruteForce(CommandQueue& queue, const Points& points, const SearchTask& task,
                                  const GivenUp& given_up) {
    *task.rescanned += given_up.count;
    int64_t counted_already = 0;
    return SearchListedQueries(queue, task, given_up.which, given_up.count, [&](SearchTask& some) {
      some.rescanned = &counted_already;
      return brute_force_->Search(queue, points, some);
    });
  }

  const IndexOptions options_;
  const int64_t segment_points_;
  const std::unique_ptr<BruteForceSearcher> brute_force_;
  Refits refits_;
  // Whether many queries of the last walk gave up. It starts as true, since nothing is known yet.
  std::atomic<bool> many_gave_up_last_time_ = true;
  // For the last walk that had a bitmap, but no boxes to fit it: its identity, and whether most
  // queries stopped.
  std::atomic<uint64_t> last_bitmap_ = UINT64_MAX;
  std::atomic<bool> last_bitmap_emptied_region_ = false;
};

// The choice for points that many searches use, so that the time to build a tree does not count
// against it. The device may evict the tree between searches.
class ReusedChoice final : public TreeOrBruteForce {
 public:
  using TreeOrBruteForce::TreeOrBruteForce;

  size_t HeldBytes() const override { return TreeOrBruteForce::HeldBytes() + tree_.bytes(); }

 private:
  double SecondsWithoutTree(const Workload& work) const override {
    return std::min(work.BruteForceSeconds(true),
                    brute_force_searcher().SecondsWithShortRows(work.facts, work.space, work.n,
                                                                work.m, work.k));
  }

  absl::StatusOr<TreePtr> TreeFor(CommandQueue& queue, const Points& points,
                                  const Workload& work) override {
    if (TreePtr tree = tree_.Find()) {
      return PlansTree(work.space, options()) || queue.TryHold(&tree_, tree->bytes()) ? tree
                                                                                      : nullptr;
    }
    const std::optional<size_t> unplanned = UnplannedBytes(points, work);
    if (!unplanned) return nullptr;
    ASSIGN_OR_RETURN(const bool pays, tree_is_forced() ? true : BuildingPays(queue, points, work));
    if (!pays || (*unplanned > 0 && !queue.TryClaim(&tree_, *unplanned))) return nullptr;
    return tree_.GetOrBuild(queue, [&]() -> absl::StatusOr<MeasuredTree> {
      ASSIGN_OR_RETURN(const Rows rows, points.All(queue));
      return BuildAndMeasure(queue, rows, options(), false);
    });
  }

  absl::StatusOr<bool> BuildingPays(CommandQueue& queue, const Points& points,
                                    const Workload& work) {
    const double to_beat = SecondsWithoutTree(work);
    if (const std::optional<bool> beats = TreeBeatsForAnyData(work, to_beat)) return *beats;
    const MutexLock lock(sampling_);
    if (!sampled_) {
      ASSIGN_OR_RETURN(sampled_, PruningOfSample(queue, points, work));
    }
    // The prediction is rough, so an index builds a tree even if it looks a little slower.
    return work.WalkSeconds(*sampled_) < 1.5 * to_beat;
  }

  DeviceCache<MeasuredTree> tree_;
  // It is held while a sample's tree is built. That is too short to end a tile, so the holder never
  // waits for its turn behind a job that waits for this lock.
  Mutex sampling_;
  std::optional<Pruning> sampled_ ABSL_GUARDED_BY(sampling_);
};

// The choice for points that one search uses, on one queue. A tree is built only if a single task
// repays that.
class OneOffChoice final : public TreeOrBruteForce {
 public:
  using TreeOrBruteForce::TreeOrBruteForce;

 private:
  double SecondsWithoutTree(const Workload& work) const override {
    return work.BruteForceSeconds(false);
  }

  absl::StatusOr<TreePtr> TreeFor(CommandQueue& queue, const Points& points,
                                  const Workload& work) override {
    if (tree_ != nullptr) return tree_;
    const std::optional<size_t> unplanned = UnplannedBytes(points, work);
    if (!unplanned) return nullptr;
    ASSIGN_OR_RETURN(const bool pays, tree_is_forced() ? true : BuildingPays(queue, points, work));
    // A search has one such tree at a time, so its queue can serve as the key of the claim.
    if (!pays || (*unplanned > 0 && !queue.TryClaim(&queue, *unplanned))) return nullptr;
    // The tree is not measured, which would mean a wait. It keeps the estimate that justified it.
    ASSIGN_OR_RETURN(const Rows rows, points.All(queue));
    ASSIGN_OR_RETURN(Tree tree, BuildTree(queue, rows, options()));
    const Pruning guess = sampled_.value_or(Pruning::OfNormalData(work.facts, work.space.d));
    return tree_ = std::make_shared<const MeasuredTree>(MeasuredTree{std::move(tree), guess});
  }

  absl::StatusOr<bool> BuildingPays(CommandQueue& queue, const Points& points,
                                    const Workload& work) {
    const double brute_force = SecondsWithoutTree(work);
    const double to_beat = brute_force - work.BuildSeconds();
    if (const std::optional<bool> beats = TreeBeatsForAnyData(work, to_beat)) return *beats;
    if (!sampled_) {
      const Workload sample = work.OfSample();
      const double sampling = sample.BuildSeconds() + sample.OfProbe().WalkSeconds(sample.n);
      if (sampling > 2 * kMeasuringShare * brute_force) return false;
      ASSIGN_OR_RETURN(sampled_, PruningOfSample(queue, points, work));
    }
    return work.WalkSeconds(*sampled_) < to_beat;
  }

  TreePtr tree_;
  std::optional<Pruning> sampled_;
};

}  // namespace

std::unique_ptr<Searcher> MakeSearcher(const Space& space, const IndexOptions& options,
                                       SearcherUse use) {
  if (!AllowsTree(space, options)) return MakeBruteForce(use);
  if (use.reused) return std::make_unique<ReusedChoice>(options, use);
  return std::make_unique<OneOffChoice>(options, use);
}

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

double SearcherSeconds(const DeviceFacts& facts, const Space& space, const IndexOptions& options,
                       int64_t n, int64_t m, int64_t k, bool built) {
  const Workload work = {facts, space, n, m, k};
  const double brute_force = work.BruteForceSeconds(built);
  if (!PlansTree(space, options)) return brute_force;
  const double build = built ? 0 : work.BuildSeconds();
  return build + std::min(brute_force, work.WalkSeconds(Pruning::OfNormalData(facts, space.d)));
}

double SecondsWithBitmap(const DeviceFacts& facts, const Space& space, const IndexOptions& options,
                         int64_t n, int64_t eligible, int64_t m, int64_t k, bool is_filtered) {
  const Workload work = {facts, space, n, m, k};
  const BruteForceCosts costs = BruteForceCostsOf(facts, space);
  const auto excluded = static_cast<double>(n - eligible);
  const double brute_force = work.BruteForceSeconds(true) + 2 * costs.launch +
                             std::min(excluded, kMostHiddenShare * n) * costs.hidden;
  if (!PlansTree(space, options)) return brute_force;
  const double share = static_cast<double>(eligible) / static_cast<double>(n);
  const double visits = Pruning::OfNormalData(facts, space.d).Visits(n, PointsToPass(k, share));
  // A filter may well leave out the points nearest to the queries, and a walk then visits them all,
  // or stops for the tree to be refitted.
  const double refitted =
      work.WalkSeconds(BudgetBeforeRefit(work, visits) + visits) + work.RefitSeconds();
  const double at_worst = std::min({brute_force, work.WalkSeconds(visits + excluded), refitted});
  return std::max(std::min(brute_force, work.WalkSeconds(visits)),
                  is_filtered ? kChanceOfWorstFilter * at_worst : 0);
}

}  // namespace clserve::knn
