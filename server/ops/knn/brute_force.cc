#include "server/ops/knn/brute_force.h"

#include <cmath>

#include "server/ops/knn/move_rows.h"
#include "server/ops/knn/selector.h"
#include "server/values/device_cache.h"

namespace clserve::knn {
namespace {

// Ends a tile of the lane whenever enough work has been queued.
class Pacer {
 public:
  explicit Pacer(Lane& lane) : lane_(lane) {}

  absl::Status Queued(double seconds) {
    seconds_ += seconds;
    if (seconds_ < kTileSeconds / 2) return absl::OkStatus();
    seconds_ = 0;
    return lane_.EndTile();
  }

 private:
  Lane& lane_;
  double seconds_ = 0;
};

Problem ProblemOf(const Rows& points, const SearchTask& task) {
  return {points.space, points.count, task.queries.count, task.k};
}

// Measures every point.
class ExactScan final : public Searcher {
 public:
  explicit ExactScan(Rows points) : points_(std::move(points)) {}

  absl::Status Build(Lane& /*lane*/) override { return absl::OkStatus(); }

  absl::StatusOr<Algorithm> Search(Lane& lane, const SearchTask& task) override {
    const Plan plan = PlanScan(lane.facts(), ProblemOf(points_, task));
    ASSIGN_OR_RETURN(const Selector selector, Selector::Create(lane, points_, task, plan));
    Pacer pacer(lane);
    for (int64_t first = 0; first < task.queries.count; first += plan.pass) {
      const Pass pass{first, std::min(plan.pass, task.queries.count - first)};
      RETURN_IF_ERROR(selector.Select(lane, plan.rounds[0], pass));
      RETURN_IF_ERROR(pacer.Queued(plan.rounds[0].select_seconds));
    }
    return Algorithm::kBruteForce;
  }

 private:
  const Rows points_;
};

// Measures only what passes the filter, and scans for the queries that this does not finish.
class FilteredScan final : public Searcher {
 public:
  explicit FilteredScan(const Rows& points) : points_(points), scan_(points) {}

  absl::Status Build(Lane& lane) override {
    if (!FilterPays({points_.space, points_.count, 1, 1}, true)) return absl::OkStatus();
    return FilterOn(lane).status();
  }

  absl::StatusOr<Algorithm> Search(Lane& lane, const SearchTask& task) override {
    if (!FilterPays(ProblemOf(points_, task), filter_.Find(lane.device()) != nullptr)) {
      return scan_.Search(lane, task);
    }
    ASSIGN_OR_RETURN(const Unfinished unfinished, RunRounds(lane, task));
    ASSIGN_OR_RETURN(const std::vector<uint32_t> count, lane.Fetch<uint32_t>(unfinished.count, 1));
    RETURN_IF_ERROR(SearchSome(lane, scan_, task, unfinished.which, count[0]));
    return Algorithm::kBruteForce;
  }

 private:
  absl::StatusOr<std::shared_ptr<const Filter>> FilterOn(Lane& lane) {
    return filter_.GetOrBuild(lane, [&] { return Filter::Build(lane, points_); });
  }

  absl::StatusOr<Unfinished> RunRounds(Lane& lane, const SearchTask& task) {
    ASSIGN_OR_RETURN(const std::shared_ptr<const Filter> filter, FilterOn(lane));
    const Plan plan = PlanFiltered(lane.facts(), ProblemOf(points_, task));
    Unfinished unfinished;
    ASSIGN_OR_RETURN(unfinished.which, lane.Allocate(task.queries.count * sizeof(uint32_t)));
    ASSIGN_OR_RETURN(unfinished.count, lane.Allocate(sizeof(uint32_t)));
    ASSIGN_OR_RETURN(const Selector selector,
                     Selector::Create(lane, points_, task, plan, filter->tolerance(), unfinished));
    int64_t capacity = 0;
    for (const Round& round : plan.rounds) capacity = std::max(capacity, round.capacity);
    Pass pass;
    ASSIGN_OR_RETURN(pass.progress, lane.Allocate(plan.pass * kProgressBytes));
    ASSIGN_OR_RETURN(pass.lists, lane.Allocate(plan.pass * capacity * sizeof(uint32_t)));
    ASSIGN_OR_RETURN(pass.encoded, filter->AllocateQueries(lane, plan.pass));

    Pacer pacer(lane);
    for (; pass.first < task.queries.count; pass.first += plan.pass) {
      pass.count = std::min(plan.pass, task.queries.count - pass.first);
      RETURN_IF_ERROR(filter->EncodeQueries(lane, task.queries, pass));
      for (const Round& round : plan.rounds) {
        if (round.capacity > 0) RETURN_IF_ERROR(SweepRound(lane, *filter, round, pass, pacer));
        RETURN_IF_ERROR(selector.Select(lane, round, pass));
        RETURN_IF_ERROR(pacer.Queued(round.select_seconds));
      }
    }
    return unfinished;
  }

  static absl::Status SweepRound(Lane& lane, const Filter& filter, const Round& round,
                                 const Pass& pass, Pacer& pacer) {
    const auto launches = static_cast<int64_t>(std::ceil(round.filter_seconds / kTileSeconds));
    const int64_t length = RoundUp(CeilDiv(round.end - round.begin, launches), kFilterTile);
    for (int64_t begin = round.begin; begin < round.end; begin += length) {
      const int64_t end = std::min(begin + length, round.end);
      RETURN_IF_ERROR(filter.Sweep(lane, pass, begin, end, round.capacity));
      RETURN_IF_ERROR(pacer.Queued(round.filter_seconds / static_cast<double>(launches)));
    }
    return absl::OkStatus();
  }

  const Rows points_;
  ExactScan scan_;
  DeviceCache<Filter> filter_;
};

// Searches the listed queries as a task of their own, and puts their results in place.
absl::Status SearchListed(Lane& lane, Searcher& searcher, const SearchTask& task,
                          const RowList& list) {
  const Space& space = task.queries.space;
  const size_t sums_bytes = task.k * space.real_bytes();
  const size_t rows_bytes = task.k * sizeof(uint32_t);
  int64_t counted_already = 0;
  SearchTask some{.queries = {space, list.count},
                  .k = task.k,
                  .limit = task.limit,
                  .rescanned = &counted_already};
  ASSIGN_OR_RETURN(some.queries.values,
                   PackRows(lane, task.queries.values, space.row_bytes(), list));
  if (task.limits) {
    ASSIGN_OR_RETURN(some.limits, PackRows(lane, task.limits, space.real_bytes(), list));
  }
  ASSIGN_OR_RETURN(some.sums, lane.Allocate(list.count * sums_bytes));
  ASSIGN_OR_RETURN(some.rows, lane.Allocate(list.count * rows_bytes));
  RETURN_IF_ERROR(searcher.Search(lane, some).status());
  RETURN_IF_ERROR(MoveRows(lane, Move::kUnpack, task.sums, some.sums, sums_bytes, list));
  return MoveRows(lane, Move::kUnpack, task.rows, some.rows, rows_bytes, list);
}

}  // namespace

SearcherPtr MakeBruteForce(Rows points) {
  return std::make_shared<FilteredScan>(std::move(points));
}

Footprint BruteForceFootprint(const DeviceFacts& facts, const Space& space, int64_t /*k*/) {
  // With a large k, one query's scan sorts every point, in two sets of runs. Lists and runs for
  // more than one query come out of ScratchBytes.
  const size_t runs = 3 * (space.real_bytes() + sizeof(uint32_t));
  return {FilterFormat::For(facts, space).row_bytes + sizeof(float) + runs, sizeof(uint32_t)};
}

double BruteForceSeconds(const DeviceFacts& facts, const Space& space, int64_t n, int64_t m,
                         int64_t k, bool built) {
  const Problem problem{space, n, m, k};
  const double building = built ? 0 : FilterBuildSeconds(facts, space, n);
  if (m == 0) return building;
  if (!FilterPays(problem, built)) return PlanScan(facts, problem).seconds;
  return building + PlanFiltered(facts, problem).seconds;
}

absl::Status SearchSome(Lane& lane, Searcher& searcher, const SearchTask& task, const Buffer& which,
                        int64_t count) {
  const Space& space = task.queries.space;
  const size_t per_query =
      space.row_bytes() + (task.k + 1) * (space.real_bytes() + sizeof(uint32_t));
  const int64_t most = std::max<int64_t>(ScratchBytes(lane.facts()) / 2 / per_query, 1);
  for (int64_t first = 0; first < count; first += most) {
    RETURN_IF_ERROR(
        SearchListed(lane, searcher, task, {which, first, std::min(most, count - first)}));
  }
  *task.rescanned += count;
  return absl::OkStatus();
}

}  // namespace clserve::knn
