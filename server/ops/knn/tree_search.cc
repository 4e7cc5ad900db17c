#include "server/ops/knn/tree_search.h"

#include <algorithm>

#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/listed_queries.h"
#include "server/ops/knn/merge.h"
#include "server/ops/knn/tree/walk.h"

namespace clserve::knn {
namespace {

// Hardly any query makes this many times the mean number of visits.
constexpr double kWorstOverMean = 16;
// Most queries make fewer than this many times the mean.
constexpr double kHardOverMean = 3;
// A walk waits for each point's bit, which makes a visit of points that are left out about this
// many times slower.
constexpr double kSlowdownByBitmap = 5;

// As many queries as take a tile's time, but at least enough to fill the device several times.
int64_t QueriesPerTile(const Workload& work, double visits) {
  const int64_t fills_device = work.facts.compute_units * (work.facts.is_cpu ? 4 : 128);
  return std::max(fills_device,
                  static_cast<int64_t>(work.m * kTileSeconds / work.WalkSeconds(visits)));
}

// The visits after which a query counts as far harder than the rest, which make `visits` on
// average.
int64_t EarlyBudget(const Workload& work, double visits) {
  return work.LeastVisitBudget() + static_cast<int64_t>(kWorstOverMean * visits);
}

// Whether a walk goes on to its end however long that takes, so that the search need not wait to
// hear of queries that gave up. That is for the small segments after an index's first, where such
// waits would cost more than the walks, if even a walk of every point is short. With short rows
// such a walk takes many times longer.
bool WalksToTheEnd(const Workload& work, const SearchTask& task, double visits, int64_t budget) {
  return task.limits && work.width == 0 && visits * kWorstOverMean < budget &&
         work.WalkSeconds(2.0 * work.n) < kTileSeconds &&
         (task.eligible == nullptr || task.eligible->excluded() < work.LeastVisitBudget());
}

// The visits after which a query's first walk stops. If that is before its whole `budget` is spent,
// the query goes on with WalkAgain. `expects_emptied` says that a bitmap has probably emptied the
// region around the queries.
int64_t FirstBudget(const Workload& work, const SearchTask& task, double visits, int64_t budget,
                    bool expects_emptied) {
  if (expects_emptied) return std::min(budget, static_cast<int64_t>(kHardOverMean * visits));
  // Tiles are sized for the expected visits, so far harder queries could hold the device for long.
  if (work.WalkSeconds(budget) > kWorstOverMean * kTileSeconds) {
    return std::min(budget, EarlyBudget(work, visits));
  }
  return task.eligible != nullptr ? std::min(budget, BudgetBeforeRefit(work, visits)) : budget;
}

// Walks the queries that `stopped` early again, with a new `budget` and in smaller
// tiles, and returns those that give up. The tree is refitted first if visiting the points that are
// left out could take them longer than that.
absl::StatusOr<GivenUp> WalkAgain(CommandQueue& queue, const Points& points, const TreePtr& whole,
                                  Refits& refits, const SearchTask& task, const Workload& work,
                                  const GivenUp& stopped, int64_t budget) {
  SharedTree tree(whole, &whole->tree);
  if (task.eligible != nullptr) {
    const double at_worst = kSlowdownByBitmap * static_cast<double>(task.eligible->excluded()) *
                            work.VisitSeconds(stopped.count);
    if (at_worst > work.RefitSeconds()) {
      ASSIGN_OR_RETURN(tree, refits.Make(queue, tree, *task.eligible));
    }
  }
  ASSIGN_OR_RETURN(const QueuedWalk walk, WalkTree(queue, *tree, points, task,
                                                   {budget, QueriesPerTile(work, budget),
                                                    /*final_results=*/nullptr, stopped}));
  return walk.Wait(queue);
}

// Finishes the queries that gave up. Each counts as rescanned once, whatever brute force needs.
absl::Status FinishByBruteForce(CommandQueue& queue, Searcher& brute_force, const Points& points,
                                const SearchTask& task, const GivenUp& given_up) {
  *task.rescanned += given_up.count;
  int64_t counted_already = 0;
  return SearchListedQueries(queue, task, given_up.which, given_up.count, [&](SearchTask& some) {
    some.rescanned = &counted_already;
    return brute_force.Search(queue, points, some);
  });
}

}  // namespace

int64_t BudgetBeforeRefit(const Workload& work, double visits) {
  const double visit = work.VisitSeconds(work.m);
  const double lost = work.RefitSeconds() / (kSlowdownByBitmap * visit);
  return std::max(EarlyBudget(work, visits), static_cast<int64_t>(lost));
}

absl::StatusOr<QueuedSearch> TreeSearch::Begin(CommandQueue& queue, const Points& points,
                                               const TreePtr& tree, const SearchTask& task,
                                               const FinalResults* final_results,
                                               const Workload& work, double visits) {
  const bool has_screen = brute_force_.FindScreen(queue, points) != nullptr;
  const int64_t budget = work.VisitBudget(has_screen);
  SharedTree fitted(tree, &tree->tree);
  if (WalksToTheEnd(work, task, visits, budget)) {
    ASSIGN_OR_RETURN(const QueuedWalk walk,
                     WalkTree(queue, *fitted, points, task, {INT64_MAX, work.m, final_results}));
    return QueuedSearch{Algorithm::kKdTree, nullptr, walk.is_reported};
  }
  if (task.eligible != nullptr) fitted = refits_.Find(queue, fitted, *task.eligible);
  const bool may_be_emptied = task.eligible != nullptr && fitted.get() == &tree->tree;
  int64_t first_budget =
      FirstBudget(work, task, visits, budget, may_be_emptied && last_bitmap_emptied_region_);
  // Boxes that fit a bitmap which is used again will serve many searches.
  if (may_be_emptied && last_bitmap_.exchange(task.eligible->identity) == task.eligible->identity) {
    first_budget = std::min(first_budget, EarlyBudget(work, visits));
  }
  ASSIGN_OR_RETURN(const QueuedWalk walk,
                   WalkTree(queue, *fitted, points, task,
                            {first_budget, QueriesPerTile(work, visits), final_results}));
  const auto complete = [=, this, &queue, &points, &task]() -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const GivenUp stopped, walk.Wait(queue));
    if (!task.is_filtered) many_gave_up_last_time_ = stopped.count > work.m / kWorstOverMean;
    if (may_be_emptied) last_bitmap_emptied_region_ = 2 * stopped.count > work.m;
    if (stopped.count == 0) return false;
    GivenUp given_up = stopped;
    // A few queries leave most of the device idle as they walk, so brute force beats them sooner.
    const int64_t last_budget =
        std::min(budget, work.OfQueries(stopped.count).VisitBudget(has_screen));
    // In a refitted tree, they may need fewer visits than they have made.
    if (first_budget < (may_be_emptied ? budget : last_budget)) {
      ASSIGN_OR_RETURN(given_up,
                       WalkAgain(queue, points, tree, refits_, task, work, stopped, last_budget));
    }
    RETURN_IF_ERROR(FinishByBruteForce(queue, brute_force_, points, task, given_up));
    if (walk.is_reported) {
      RETURN_IF_ERROR(final_results->ReportListed(queue, task, stopped.which, stopped.count));
    }
    return true;
  };
  if (visits * kWorstOverMean < budget) {
    return QueuedSearch{Algorithm::kKdTree, complete, walk.is_reported};
  }
  // Some query will probably give up, and whatever the caller queued behind the walk would have
  // to be done again. So the search is completed here.
  RETURN_IF_ERROR(complete().status());
  return QueuedSearch{Algorithm::kKdTree, nullptr, walk.is_reported};
}

}  // namespace clserve::knn
