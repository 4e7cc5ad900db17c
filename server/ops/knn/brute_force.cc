#include "server/ops/knn/brute_force.h"

#include <atomic>
#include <utility>

#include "absl/functional/function_ref.h"
#include "server/ops/knn/move_rows.h"
#include "server/ops/knn/run_rounds.h"
#include "server/values/device_cache.h"

namespace clserve::knn {
namespace {

// Each search that goes without the coarse filter forgives it a little, so that it is tried again.
constexpr double kForgiveness = 0.97;

// Has `search` answer the listed queries as tasks of their own, and puts their results in place.
absl::Status SearchListed(Lane& lane, const SearchTask& task, const Buffer& which, int64_t count,
                          absl::FunctionRef<absl::Status(SearchTask&)> search) {
  const Space& space = task.queries.space;
  const size_t sums_bytes = task.k * space.real_bytes();
  const size_t rows_bytes = task.k * sizeof(uint32_t);
  const size_t per_query = space.row_bytes() + space.real_bytes() + sums_bytes + rows_bytes;
  const int64_t most = std::max<int64_t>(ScratchBytes(lane.facts()) / 2 / per_query, 1);
  for (RowList list{which}; list.first < count; list.first += most) {
    list.count = std::min(most, count - list.first);
    SearchTask some{.queries = {space, list.count},
                    .k = task.k,
                    .limit = task.limit,
                    .rescanned = task.rescanned};
    ASSIGN_OR_RETURN(some.queries.values,
                     PackRows(lane, task.queries.values, space.row_bytes(), list));
    if (task.limits) {
      ASSIGN_OR_RETURN(some.limits, PackRows(lane, task.limits, space.real_bytes(), list));
    }
    ASSIGN_OR_RETURN(some.sums, lane.Allocate(list.count * sums_bytes));
    ASSIGN_OR_RETURN(some.rows, lane.Allocate(list.count * rows_bytes));
    RETURN_IF_ERROR(search(some));
    RETURN_IF_ERROR(MoveRows(lane, Move::kUnpack, task.sums, some.sums, sums_bytes, list));
    RETURN_IF_ERROR(MoveRows(lane, Move::kUnpack, task.rows, some.rows, rows_bytes, list));
  }
  return absl::OkStatus();
}

// Uses the coarse filter, the fine one or a scan, whichever should be fastest. Each hands the
// queries that it cannot finish to the next.
class BruteForce final : public Searcher {
 public:
  explicit BruteForce(Rows points) : points_(std::move(points)) {}

  absl::Status Build(Lane& lane) override {
    const DeviceFacts& facts = lane.facts();
    reused_ = true;
    // The first search tries the coarse filter, and later ones know what it does on this data.
    inflation_ = 1;
    if (!FilterPays(facts, {points_.space, points_.count, 1, 1}, true)) return absl::OkStatus();
    if (const auto coarse = FilterFormat::Coarse(facts, points_.space)) {
      RETURN_IF_ERROR(FilterOf(lane, *coarse).status());
      // Int16 seldom needs help.
      if (!coarse->fragments) return absl::OkStatus();
    }
    return FilterOf(lane, FilterFormat::Fine(facts, points_.space)).status();
  }

  absl::StatusOr<Algorithm> Search(Lane& lane, const SearchTask& task) override {
    const Problem problem = ProblemOf(task);
    const bool built = reused_ || fine_.Find(lane.device()) || coarse_.Find(lane.device());
    if (FilterPays(lane.facts(), problem, built)) {
      const double inflation = inflation_;
      const Plan plan = PlanFastestFilter(lane.facts(), problem, inflation);
      if (!plan.format.coarse() && inflation > 1) inflation_ = kForgiveness * inflation;
      RETURN_IF_ERROR(SearchFiltered(lane, task, plan));
    } else {
      RETURN_IF_ERROR(RunScan(lane, points_, task));
    }
    return Algorithm::kBruteForce;
  }

 private:
  Problem ProblemOf(const SearchTask& task) const {
    return {points_.space, points_.count, task.queries.count, task.k};
  }

  absl::StatusOr<std::shared_ptr<const Filter>> FilterOf(Lane& lane, const FilterFormat& format) {
    DeviceCache<Filter>& cache = format.coarse() ? coarse_ : fine_;
    return cache.GetOrBuild(lane, [&] { return Filter::Build(lane, points_, format); });
  }

  absl::Status SearchFiltered(Lane& lane, const SearchTask& task, const Plan& plan) {
    ASSIGN_OR_RETURN(std::shared_ptr<const Filter> filter, FilterOf(lane, plan.format));
    std::shared_ptr<const Copies> copies =
        plan.format.coarse() ? nullptr : copies_.Find(lane.device());
    if (copies != nullptr && copies->most >= task.k) {
      ASSIGN_OR_RETURN(Filter thinned, filter->WithoutSurplus(lane, *copies, task.k));
      filter = std::make_shared<const Filter>(std::move(thinned));
    }
    ASSIGN_OR_RETURN(const Leftovers leftovers, RunFiltered(lane, points_, *filter, task, plan));
    filter.reset();
    const bool knew_copies = std::exchange(copies, nullptr) != nullptr;
    if (task.deliver) RETURN_IF_ERROR(task.deliver());
    ASSIGN_OR_RETURN(const std::vector<Tally> tallies, lane.Fetch<Tally>(leftovers.tally, 1));
    const Tally& tally = tallies[0];
    if (plan.format.coarse()) inflation_ = InflationOf(plan, task.queries.count, tally);
    if (tally.unfinished == 0) return absl::OkStatus();

    RETURN_IF_ERROR(
        SearchListed(lane, task, leftovers.which, tally.unfinished, [&](SearchTask& some) {
          if (plan.format.coarse()) return FinishAfterCoarse(lane, some);
          return knew_copies ? Rescan(lane, some) : FinishWithoutCopies(lane, some);
        }));
    return task.deliver ? task.deliver() : absl::OkStatus();
  }

  absl::Status FinishAfterCoarse(Lane& lane, const SearchTask& task) {
    const bool built = fine_.Find(lane.device()) != nullptr;
    return FilterPays(lane.facts(), ProblemOf(task), built) ? SearchFine(lane, task)
                                                            : Rescan(lane, task);
  }

  // Looks for copies only now that lists have overflowed, since most data has few.
  absl::Status FinishWithoutCopies(Lane& lane, const SearchTask& task) {
    if (!FilterPays(lane.facts(), ProblemOf(task), reused_)) return Rescan(lane, task);
    // Held, so that the search below finds them and does not come back here.
    ASSIGN_OR_RETURN(const std::shared_ptr<const Copies> copies,
                     copies_.GetOrBuild(lane, [&] { return FindCopies(lane, points_); }));
    return copies->most >= task.k ? SearchFine(lane, task) : Rescan(lane, task);
  }

  absl::Status SearchFine(Lane& lane, const SearchTask& task) {
    const FilterFormat fine = FilterFormat::Fine(lane.facts(), points_.space);
    return SearchFiltered(lane, task, PlanFiltered(lane.facts(), ProblemOf(task), fine));
  }

  absl::Status Rescan(Lane& lane, const SearchTask& task) const {
    *task.rescanned += task.queries.count;
    return RunScan(lane, points_, task);
  }

  const Rows points_;
  DeviceCache<Filter> coarse_;
  DeviceCache<Filter> fine_;
  DeviceCache<Copies> copies_;
  std::atomic<bool> reused_ = false;
  // As the last search with the coarse filter found it; 0 before the first.
  std::atomic<double> inflation_ = 0;
};

}  // namespace

SearcherPtr MakeBruteForce(Rows points) { return std::make_shared<BruteForce>(std::move(points)); }

Footprint BruteForceFootprint(const DeviceFacts& facts, const Space& space, int64_t /*k*/) {
  size_t copies = FilterFormat::Fine(facts, space).row_bytes + sizeof(float);
  if (const auto coarse = FilterFormat::Coarse(facts, space)) {
    copies += coarse->row_bytes + sizeof(int32_t);
  }
  // With a large k, one query's scan sorts every point, in two sets of runs. Lists and runs for
  // more than one query come out of ScratchBytes. Hiding copies needs less than such runs.
  const size_t runs = 3 * (space.real_bytes() + sizeof(uint32_t));
  return {copies + runs, 2 * sizeof(uint32_t)};
}

double BruteForceSeconds(const DeviceFacts& facts, const Space& space, int64_t n, int64_t m,
                         int64_t k, bool built) {
  const Problem problem{space, n, m, k};
  const double building = built ? 0 : FilterBuildSeconds(facts, space, n);
  if (m == 0) return building;
  if (!FilterPays(facts, problem, built)) return PlanScan(facts, problem).seconds;
  return building + PlanFastestFilter(facts, problem, 0).seconds;
}

absl::Status SearchSome(Lane& lane, Searcher& searcher, const SearchTask& task, const Buffer& which,
                        int64_t count) {
  *task.rescanned += count;
  int64_t counted_already = 0;
  return SearchListed(lane, task, which, count, [&](SearchTask& some) {
    some.rescanned = &counted_already;
    return searcher.Search(lane, some).status();
  });
}

}  // namespace clserve::knn
