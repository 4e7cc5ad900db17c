#include "server/ops/knn/choice.h"

#include <algorithm>
#include <cmath>

#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/tree_search.h"
#include "server/ops/knn/workload.h"

namespace clserve::knn {
namespace {

// Trial walks may take this fraction of the time of the search that they are made for.
constexpr double kMeasuringShare = 0.05;
// A tree wins by far if it would still win with this many times the visits.
constexpr double kFarAhead = 4;
// A search for more neighbours than this makes no trial walks.
constexpr int64_t kMaxProbedK = 256;
// However many points a bitmap leaves out, hiding them takes no longer than hiding this share.
constexpr double kMostHiddenShare = 0.4;
// The assumed chance that a filter leaves out just the points nearest to the queries.
constexpr double kChanceOfWorstFilter = 0.25;

// How many points a walk passes to find `k` eligible ones, if an evenly scattered `share` of the
// points is eligible.
int64_t PointsToPass(int64_t k, double share) {
  return std::llround(static_cast<double>(k) / share);
}

// Searches with a tree if the options say so or it is predicted to be faster, else by brute force.
class TreeOrBruteForce final : public Searcher {
 public:
  TreeOrBruteForce(const IndexOptions& options, SearcherUse use)
      : options_(options),
        reused_(use.reused),
        brute_force_(MakeBruteForce(use)),
        trees_(options, use),
        tree_search_(*brute_force_) {}

  absl::Status Build(CommandQueue& queue, const Points& points) override {
    // In many dimensions a tree competes with a screen of short rows. Brute force is built first,
    // since that finds out whether short rows help.
    if (!PlansTree(points.space(), options_)) RETURN_IF_ERROR(brute_force_->Build(queue, points));
    for (const int64_t m : {kLargeBatch, int64_t{1}}) {
      const Workload work = UsualWork(queue, points, m);
      const double without_tree = SecondsWithoutTree(work);
      ASSIGN_OR_RETURN(const TreePtr tree, trees_.TreeFor(queue, points, work, without_tree));
      if (!PrefersTree(tree, work, without_tree)) {
        RETURN_IF_ERROR(brute_force_->Build(queue, points));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<QueuedSearch> Begin(CommandQueue& queue, const Points& points,
                                     const SearchTask& task,
                                     const FinalResults* final_results) override {
    Workload work{queue.facts(), points.space(), points.count(), task.queries.count, task.k};
    work.by_brute_force = &predictions_;
    const double without_tree = SecondsWithoutTree(work);
    ASSIGN_OR_RETURN(const TreePtr tree, trees_.TreeFor(queue, points, work, without_tree));
    if (tree == nullptr) return brute_force_->Begin(queue, points, task, final_results);
    const Workload in_tree = work.In(*tree);
    ASSIGN_OR_RETURN(const double visits,
                     ExpectedVisits(queue, points, *tree, task, in_tree, without_tree));
    if (!trees_.is_forced() && in_tree.WalkSeconds(visits) >= without_tree) {
      return brute_force_->Begin(queue, points, task, final_results);
    }
    return tree_search_.Begin(queue, points, tree, task, final_results, in_tree, visits);
  }

  absl::StatusOr<TreeOrScreen> TreeOrScreenFor(CommandQueue& queue, const Points& points,
                                               int64_t queries) override {
    const Workload work = UsualWork(queue, points, queries);
    const double without_tree = SecondsWithoutTree(work);
    ASSIGN_OR_RETURN(const TreePtr tree, trees_.FullTreeFor(queue, points, work, without_tree));
    if (!PrefersTree(tree, work, without_tree)) {
      return brute_force_->TreeOrScreenFor(queue, points, queries);
    }
    return TreeOrScreen{.tree = {tree, &tree->tree}};
  }

  std::shared_ptr<const Screen> FindScreen(CommandQueue& queue, const Points& points) override {
    return brute_force_->FindScreen(queue, points);
  }

  TreePtr FindSpareTree(const Points& points) const override { return trees_.FindSpare(points); }

  size_t HeldBytes() const override {
    return brute_force_->HeldBytes() + trees_.HeldBytes() + tree_search_.HeldBytes();
  }

 private:
  static Workload UsualWork(const CommandQueue& queue, const Points& points, int64_t m) {
    return {queue.facts(), points.space(), points.count(), m,
            std::min(Pruning::kMeasuredK, points.count())};
  }

  // The predicted time of a search by brute force, which a tree must beat.
  double SecondsWithoutTree(const Workload& work) const {
    if (!reused_) return work.BruteForceSeconds(false);
    return std::min(
        work.BruteForceSeconds(true),
        brute_force_->SecondsWithShortRows(work.facts, work.space, work.n, work.m, work.k));
  }

  // For queries that are like the points. `tree` may be null.
  bool PrefersTree(const TreePtr& tree, const Workload& work, double without_tree) const {
    return tree != nullptr &&
           (trees_.is_forced() || work.In(*tree).WalkSeconds(tree->pruning) < without_tree);
  }

  // Predicts the mean visits of a query. Queries may be unlike the points, or have a limit, so a
  // long search first walks a few of its own. It skips that if the tree wins by far and few queries
  // gave up in the last search.
  absl::StatusOr<double> ExpectedVisits(CommandQueue& queue, const Points& points,
                                        const MeasuredTree& tree, const SearchTask& task,
                                        const Workload& work, double without_tree) const {
    const double visits = tree.pruning.Visits(work.n, PointsToPass(work.k, task.eligible_share()));
    if (!tree_search_.many_gave_up_last_time() &&
        work.WalkSeconds(kFarAhead * visits) < without_tree) {
      return visits;
    }
    const double seconds = std::min(work.WalkSeconds(visits), without_tree);
    const int64_t budget = work.VisitBudget();
    const double probing = work.OfProbe().WalkSeconds(std::min<double>(visits, budget));
    if (task.eligible != nullptr || work.k > kMaxProbedK || probing > kMeasuringShare * seconds) {
      return visits;
    }
    ASSIGN_OR_RETURN(const VisitSummary probed,
                     ProbeVisits(queue, tree.tree, points, task.queries, work, task.limit, budget));
    return probed.all;
  }

  const IndexOptions options_;
  const bool reused_;
  const std::unique_ptr<BruteForceSearcher> brute_force_;
  TreeSupply trees_;
  TreeSearch tree_search_;
  Workload::Predictions predictions_;
};

}  // namespace

std::unique_ptr<Searcher> MakeSearcher(const Space& space, const IndexOptions& options,
                                       SearcherUse use) {
  if (!AllowsTree(space, options)) return MakeBruteForce(use);
  return std::make_unique<TreeOrBruteForce>(options, use);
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
                         int64_t n, int64_t eligible, int64_t m, int64_t k, bool is_filtered,
                         const MeasuredTree* spare_tree) {
  const Workload of_full_rows = {facts, space, n, m, k};
  const Workload work = spare_tree != nullptr ? of_full_rows.In(*spare_tree) : of_full_rows;
  const BruteForceCosts costs = BruteForceCostsOf(facts, space);
  const auto excluded = static_cast<double>(n - eligible);
  const double brute_force = work.BruteForceSeconds(true) + 2 * costs.launch +
                             std::min(excluded, kMostHiddenShare * n) * costs.hidden;
  if (spare_tree == nullptr && !PlansTree(space, options)) return brute_force;
  const Pruning pruning =
      spare_tree != nullptr ? spare_tree->pruning : Pruning::OfNormalData(facts, space.d);
  const double share = static_cast<double>(eligible) / static_cast<double>(n);
  const double visits = pruning.Visits(n, PointsToPass(k, share));
  // A filter may well leave out the points nearest to the queries, and a walk then visits them all,
  // or stops for the tree to be refitted.
  const double refitted =
      work.WalkSeconds(BudgetBeforeRefit(work, visits) + visits) + work.RefitSeconds();
  const double at_worst = std::min({brute_force, work.WalkSeconds(visits + excluded), refitted});
  return std::max(std::min(brute_force, work.WalkSeconds(visits)),
                  is_filtered ? kChanceOfWorstFilter * at_worst : 0);
}

}  // namespace clserve::knn
