#include "server/ops/knn/chooser.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>

#include "server/ops/knn/brute_force.h"
#include "server/ops/knn/move_rows.h"
#include "server/ops/knn/rounds.h"
#include "server/ops/knn/search_some.h"
#include "server/ops/knn/tree/cost.h"
#include "server/ops/knn/tree/walk.h"
#include "server/values/device_cache.h"

namespace clserve::knn {
namespace {

// An index is made ready for single queries and for batches of this size.
constexpr int64_t kLargeBatch = 1 << 16;
// Room for a tree is set aside up to this many dimensions. With more it is seldom of use, so it is
// built only where memory is plentiful.
constexpr int64_t kMaxReservedDims = 16;
// A measurement may take this share of the search that it is made for.
constexpr double kMeasuringShare = 0.05;
constexpr int64_t kMaxProbedK = 256;
// Hardly any query makes this many times the mean number of visits.
constexpr double kWidestSpread = 16;

constexpr double kNoLimit = std::numeric_limits<double>::infinity();

bool ReservesTree(const Space& space, const IndexOptions& options) {
  if (options.algorithm != Algorithm::kAuto) return options.algorithm == Algorithm::kKdTree;
  return !space.inner_product() && space.d <= kMaxReservedDims;
}

// Predicted times for `m` queries among `n` points.
struct Workload {
  double BruteForce(bool built) const { return BruteForceSeconds(facts, space, n, m, k, built); }
  double Build() const { return TreeBuildSeconds(facts, space, n); }
  double Walk(double visits) const { return WalkSeconds(facts, space, n, m, k, visits); }
  double Walk(const Pruning& pruning) const { return Walk(pruning.Visits(n, k)); }

  // Enough visits that a walk which prunes well is never cut short.
  int64_t LeastBudget() const { return 4096 + 16 * k; }
  // The visits after which a query goes to brute force: those that cost twice as much as that does.
  int64_t Budget() const {
    return LeastBudget() +
           static_cast<int64_t>(2 * BruteForce(false) / VisitSeconds(facts, space, m));
  }

  // The same search with the few queries that measure it.
  Workload Probe() const {
    return {facts, space, n, std::min<int64_t>(n, facts.is_cpu ? 32 : 256), k};
  }
  // The same search among the points of a sample tree.
  Workload Sample() const {
    const int64_t size = std::clamp<int64_t>(n / (facts.is_cpu ? 32 : 128), 2048, 1 << 16);
    return {facts, space, std::min(size, n), m, k};
  }

  const DeviceFacts& facts;
  const Space& space;
  int64_t n;
  int64_t m;
  int64_t k;
};

// The mean visits of some of `queries`, which stand for `work`.
absl::StatusOr<double> ProbeVisits(CommandQueue& queue, const Tree& tree, const Rows& queries,
                                   const Workload& work, double limit, int64_t budget) {
  ASSIGN_OR_RETURN(const Rows some,
                   SampleRows(queue, queries, std::min(work.Probe().m, queries.count)));
  ASSIGN_OR_RETURN(const auto counts, CountVisits(queue, tree, some, work.k, limit, budget));
  double total = 0;
  // A query that gave up would have gone on for a good while, and now needs brute force.
  for (const double visits : counts) total += visits > budget ? 2 * visits : visits;
  return total / counts.size();
}

struct MeasuredTree {
  Tree tree;
  Pruning pruning;
};

using TreePtr = std::shared_ptr<const MeasuredTree>;

// Measures by searching for the neighbours of some of the points, each of which also finds itself.
absl::StatusOr<MeasuredTree> BuildAndMeasure(CommandQueue& queue, const Rows& points,
                                             const IndexOptions& options, bool to_the_end) {
  ASSIGN_OR_RETURN(Tree tree, BuildTree(queue, points, options));
  const Workload work = {queue.facts(), points.space, points.count, kLargeBatch,
                         std::min(Pruning::kMeasuredK + 1, points.count)};
  const int64_t budget = to_the_end ? std::numeric_limits<int64_t>::max() : work.Budget();
  ASSIGN_OR_RETURN(const double visits, ProbeVisits(queue, tree, points, work, kNoLimit, budget));
  return MeasuredTree{std::move(tree), Pruning::Measured(points.count, visits)};
}

// Finishes the queries that gave up. Each counts as rescanned once, whatever brute force needs.
absl::Status Rescue(CommandQueue& queue, Searcher& brute_force, const SearchTask& task,
                    const GivenUp& given_up) {
  *task.rescanned += given_up.count;
  int64_t counted_already = 0;
  return SearchSome(queue, task, given_up.which, given_up.count, [&](SearchTask& some) {
    some.rescanned = &counted_already;
    return brute_force.Search(queue, some).status();
  });
}

// Searches with a tree if the options say so or it is predicted to be faster, else by brute force.
class Chooser final : public Searcher {
 public:
  Chooser(Rows points, const IndexOptions& options, bool reused)
      : points_(std::move(points)),
        options_(options),
        reused_(reused),
        brute_force_(MakeBruteForce(points_)) {}

  absl::Status Build(CommandQueue& queue) override {
    for (const int64_t m : {kLargeBatch, int64_t{1}}) {
      const Workload work = WorkloadOf(queue, m, std::min(Pruning::kMeasuredK, points_.count));
      ASSIGN_OR_RETURN(TreePtr tree, TreeFor(queue, work));
      if (tree == nullptr || !PrefersTree(work, tree->pruning.Visits(work.n, work.k))) {
        RETURN_IF_ERROR(BruteForceInsteadOf(tree).Build(queue));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Algorithm> Search(CommandQueue& queue, const SearchTask& task) override {
    const Workload work = WorkloadOf(queue, task.queries.count, task.k);
    ASSIGN_OR_RETURN(TreePtr tree, TreeFor(queue, work));
    if (tree == nullptr) return brute_force_->Search(queue, task);
    ASSIGN_OR_RETURN(const double visits, ExpectedVisits(queue, *tree, task, work));
    if (!PrefersTree(work, visits)) return BruteForceInsteadOf(tree).Search(queue, task);
    ASSIGN_OR_RETURN(const GivenUp given_up, Walk(queue, tree->tree, task, work, visits));
    if (given_up.count > 0) {
      RETURN_IF_ERROR(Rescue(queue, BruteForceInsteadOf(tree), task, given_up));
    }
    if (task.deliver && !given_up.delivered) RETURN_IF_ERROR(task.deliver());
    return Algorithm::kKdTree;
  }

 private:
  // Tiles are sized for the expected `visits`. Where queries far harder than that could hold the
  // device for long, they stop early and walk again in smaller tiles.
  absl::StatusOr<GivenUp> Walk(CommandQueue& queue, const Tree& tree, const SearchTask& task,
                               const Workload& work, double visits) {
    const int64_t budget = work.Budget();
    const auto unusual = work.LeastBudget() + static_cast<int64_t>(kWidestSpread * visits);
    const bool may_be_long = work.Walk(budget) > kWidestSpread * kTileSeconds;
    const WalkPlan plan = {.budget = may_be_long ? std::min(unusual, budget) : budget,
                           .queries_per_tile = QueriesPerTile(work, visits),
                           .deliver_early = visits * kWidestSpread < budget};
    ASSIGN_OR_RETURN(const GivenUp given_up, WalkTree(queue, tree, task, plan));
    wary_ = given_up.count > work.m / kWidestSpread;
    if (given_up.count == 0 || plan.budget == budget) return given_up;
    return WalkTree(
        queue, tree, task,
        {.budget = budget, .queries_per_tile = QueriesPerTile(work, budget), .only = given_up});
  }

  Workload WorkloadOf(const CommandQueue& queue, int64_t m, int64_t k) const {
    return {queue.facts(), points_.space, points_.count, m, k};
  }

  bool forced() const { return options_.algorithm == Algorithm::kKdTree; }

  bool PrefersTree(const Workload& work, double visits) const {
    return forced() || work.Walk(visits) < work.BruteForce(reused_);
  }

  // As many as take a tile's time, but enough to fill the device several times.
  static int64_t QueriesPerTile(const Workload& work, double visits) {
    const int64_t filling = work.facts.compute_units * (work.facts.is_cpu ? 4 : 128);
    return std::max(filling, static_cast<int64_t>(work.m * kTileSeconds / work.Walk(visits)));
  }

  // The tree, unless there is none and building one would not pay.
  absl::StatusOr<TreePtr> TreeFor(CommandQueue& queue, const Workload& work) {
    if (TreePtr tree = reused_ ? trees_.Find(queue.device()) : one_off_tree_) return tree;
    if (!forced()) {
      ASSIGN_OR_RETURN(const bool pays, BuildingPays(queue, work));
      if (!pays) return nullptr;
    }
    if (reused_) {
      return trees_.GetOrBuild(queue,
                               [&] { return BuildAndMeasure(queue, points_, options_, false); });
    }
    // For one search, the guess that called for the tree will do, and nothing need wait for it.
    ASSIGN_OR_RETURN(Tree tree, BuildTree(queue, points_, options_));
    const Pruning guess = sampled_.value_or(Pruning::OfNormalData(work.facts, work.space.d));
    return one_off_tree_ =
               std::make_shared<const MeasuredTree>(MeasuredTree{std::move(tree), guess});
  }

  // Lets go of the tree, so that brute force can have its memory.
  Searcher& BruteForceInsteadOf(TreePtr& tree) {
    tree.reset();
    if (!reused_) one_off_tree_.reset();
    return *brute_force_;
  }

  absl::StatusOr<bool> BuildingPays(CommandQueue& queue, const Workload& work) {
    if (!HasRoomForTree(work)) return false;
    // An index pays for what it builds over many searches.
    const double to_beat = reused_ ? work.BruteForce(true) : work.BruteForce(false) - work.Build();
    if (work.Walk(Pruning::OfNormalData(work.facts, work.space.d)) < to_beat) return true;
    if (work.Walk(Pruning::OfNormalData(work.facts, 1)) >= to_beat) return false;

    // It depends on how many dimensions the points really fill, which a tree of a sample shows.
    const Workload sample = work.Sample();
    const double sampling = sample.Build() + sample.Probe().Walk(sample.n);
    if (!reused_ && sampling > 2 * kMeasuringShare * work.BruteForce(false)) return false;
    const std::lock_guard lock(sampling_);
    if (!sampled_) {
      ASSIGN_OR_RETURN(const Rows some, SampleRows(queue, points_, sample.n));
      ASSIGN_OR_RETURN(const MeasuredTree measured, BuildAndMeasure(queue, some, {}, true));
      sampled_ = measured.pruning;
    }
    // The prediction is rough, and an index can afford to find out.
    return work.Walk(*sampled_) < (reused_ ? 1.5 : 1) * to_beat;
  }

  bool HasRoomForTree(const Workload& work) const {
    if (ReservesTree(work.space, options_)) return true;
    const size_t tree = work.n * TreeBytesPerPoint(work.facts, work.space, options_);
    return tree <= std::min(work.facts.max_buffer_bytes, work.facts.budget_bytes / 8);
  }

  // Queries may be unlike the points, or have a limit, so a long search tries some of its own. It
  // need not if the tree wins by far, and the last search agreed.
  absl::StatusOr<double> ExpectedVisits(CommandQueue& queue, const MeasuredTree& tree,
                                        const SearchTask& task, const Workload& work) const {
    const double visits = tree.pruning.Visits(work.n, work.k);
    const double brute_force = work.BruteForce(reused_);
    if (!wary_ && work.Walk(kWidestSpread * visits) < brute_force) return visits;
    const double seconds = std::min(work.Walk(visits), brute_force);
    const int64_t budget = work.Budget();
    const double probing = work.Probe().Walk(std::min<double>(visits, budget));
    if (work.k > kMaxProbedK || probing > kMeasuringShare * seconds) return visits;
    return ProbeVisits(queue, tree.tree, task.queries, work, task.limit, budget);
  }

  const Rows points_;
  const IndexOptions options_;
  const bool reused_;
  const SearcherPtr brute_force_;
  // The first holds the tree if `reused_`, and otherwise the second does.
  DeviceCache<MeasuredTree> trees_;
  TreePtr one_off_tree_;
  // False if the last walk went as expected.
  std::atomic<bool> wary_ = true;
  std::mutex sampling_;
  std::optional<Pruning> sampled_;
};

}  // namespace

SearcherPtr MakeSearcher(Rows points, const IndexOptions& options, bool reused) {
  if (options.algorithm == Algorithm::kBruteForce || points.space.inner_product()) {
    return MakeBruteForce(std::move(points));
  }
  return std::make_shared<Chooser>(std::move(points), options, reused);
}

Footprint SearcherFootprint(const DeviceFacts& facts, const Space& space,
                            const IndexOptions& options, int64_t k) {
  Footprint footprint = BruteForceFootprint(facts, space);
  if (!ReservesTree(space, options)) return footprint;
  footprint.bytes_per_point =
      std::max(footprint.bytes_per_point, TreeBytesPerPoint(facts, space, options));
  footprint.bytes_per_query += WalkBytesPerQuery(facts, space, k);
  return footprint;
}

double SearcherSeconds(const DeviceFacts& facts, const Space& space, const IndexOptions& options,
                       int64_t n, int64_t m, int64_t k, bool built) {
  const Workload work = {facts, space, n, m, k};
  const double brute_force = work.BruteForce(built);
  if (!ReservesTree(space, options)) return brute_force;
  const double build = built ? 0 : work.Build();
  return build + std::min(brute_force, work.Walk(Pruning::OfNormalData(facts, space.d)));
}

}  // namespace clserve::knn
