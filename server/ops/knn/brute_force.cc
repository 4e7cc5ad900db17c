#include "server/ops/knn/brute_force.h"

#include <atomic>
#include <cmath>
#include <utility>

#include "server/ops/knn/run_rounds.h"
#include "server/ops/knn/search_some.h"
#include "server/values/device_cache.h"

namespace clserve::knn {
namespace {

// Each search that goes without a filter forgives it a little, so that it is tried again.
constexpr double kForgiveness = 0.97;
// What a filter did before counts for this many queries, so that a few unlucky ones change little.
constexpr double kRememberedQueries = 8;

// The filters that a device has for a space, coarse first, before any has met the data.
std::vector<Prospect> UntriedFilters(const DeviceFacts& facts, const Space& space, bool built) {
  std::vector<Prospect> filters;
  for (const std::optional<FilterFormat>& format :
       {FilterFormat::Coarse(facts, space), std::optional(FilterFormat::Fine(facts, space))}) {
    if (format) filters.push_back({*format, format->typical_inflation(), built});
  }
  return filters;
}

// Uses the coarse filter, the fine one or a scan, whichever should be fastest. The queries that a
// filter cannot finish go to the other, and then to a scan.
class BruteForce final : public Searcher {
 public:
  explicit BruteForce(Rows points) : points_(std::move(points)) {}

  absl::Status Build(CommandQueue& queue) override {
    reused_ = true;
    on_trial_ = true;
    if (!CanFilter({points_.space, points_.count, 1, 1})) return absl::OkStatus();
    for (const Prospect& filter : Prospects(queue)) {
      RETURN_IF_ERROR(FilterOf(queue, filter.format).status());
      // Int16 seldom leaves work for the fine filter, which can wait until it does.
      if (!filter.format.fragments) break;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Algorithm> Search(CommandQueue& queue, const SearchTask& task) override {
    const std::vector<Prospect> filters = Prospects(queue);
    // An index's first search shows what the coarsest filter does on its data.
    const bool trial = on_trial_.exchange(false);
    const Plan plan = PlanSearch(queue.facts(), ProblemOf(task),
                                 std::span(filters).first(trial ? 1 : filters.size()), !trial);
    for (const Prospect& filter : filters) {
      if (plan.format && plan.format->code == filter.format.code) continue;
      RecordOf(filter.format).inflation =
          std::max(kForgiveness * filter.inflation,
                   std::min(filter.inflation, filter.format.typical_inflation()));
    }
    RETURN_IF_ERROR(Run(queue, task, plan, filters));
    return Algorithm::kBruteForce;
  }

 private:
  struct Record {
    DeviceCache<Filter> filter;
    // As recent searches found it; 0 before the first.
    std::atomic<double> inflation = 0;
  };

  Record& RecordOf(const FilterFormat& format) { return format.coarse() ? coarse_ : fine_; }

  Problem ProblemOf(const SearchTask& task) const {
    return {points_.space, points_.count, task.queries.count, task.k};
  }

  std::vector<Prospect> Prospects(CommandQueue& queue) {
    // An index pays for what it builds over many searches.
    std::vector<Prospect> filters = UntriedFilters(queue.facts(), points_.space, reused_);
    for (Prospect& filter : filters) {
      Record& record = RecordOf(filter.format);
      if (record.inflation > 0) filter.inflation = record.inflation;
      filter.built = filter.built || record.filter.Find(queue.device());
    }
    return filters;
  }

  absl::StatusOr<std::shared_ptr<const Filter>> FilterOf(CommandQueue& queue,
                                                         const FilterFormat& format) {
    return RecordOf(format).filter.GetOrBuild(queue, [&]() -> absl::StatusOr<Filter> {
      ASSIGN_OR_RETURN(const Frame frame, ChooseFrame(queue, points_, format));
      return Filter::Build(queue, points_, format, frame);
    });
  }

  // `filters` are those that these queries have not yet been through.
  absl::Status Run(CommandQueue& queue, const SearchTask& task, const Plan& plan,
                   std::vector<Prospect> filters) {
    if (!plan.format) return RunRounds(queue, points_, nullptr, task, plan).status();
    const auto used = std::ranges::find_if(
        filters, [&](const Prospect& filter) { return filter.format.code == plan.format->code; });
    const bool fine = !plan.format->coarse();
    const bool knows_copies = fine && copies_.Find(queue.device());
    ASSIGN_OR_RETURN(const Leftovers leftovers, QueueFiltered(queue, task, plan));
    if (task.deliver) RETURN_IF_ERROR(task.deliver());
    ASSIGN_OR_RETURN(const std::vector<Tally> tallies, queue.Fetch<Tally>(leftovers.tally, 1));
    const int64_t queries = task.queries.count;
    const int64_t unfinished = tallies[0].unfinished;
    const double met = InflationOf(plan, queries, tallies[0]);
    RecordOf(used->format).inflation =
        std::lerp(used->inflation, met, queries / (queries + kRememberedQueries));
    if (unfinished == 0) return absl::OkStatus();

    // Copies are looked for only now that lists have overflowed, since most data has few. They are
    // held, so that the next search finds them and does not come back here.
    std::shared_ptr<const Copies> copies;
    if (fine && !knows_copies) {
      ASSIGN_OR_RETURN(copies,
                       copies_.GetOrBuild(queue, [&] { return FindCopies(queue, points_); }));
    }
    if (copies != nullptr && copies->most >= task.k) {
      filters = {{used->format, 1, true}};
    } else {
      filters.erase(used);
    }
    RETURN_IF_ERROR(SearchSome(queue, task, leftovers.which, unfinished, [&](SearchTask& some) {
      const Plan next = PlanSearch(queue.facts(), ProblemOf(some), filters, /*may_scan=*/!reused_);
      if (!next.format) *some.rescanned += some.queries.count;
      return Run(queue, some, next, filters);
    }));
    return task.deliver ? task.deliver() : absl::OkStatus();
  }

  absl::StatusOr<Leftovers> QueueFiltered(CommandQueue& queue, const SearchTask& task,
                                          const Plan& plan) {
    ASSIGN_OR_RETURN(const std::shared_ptr<const Filter> filter, FilterOf(queue, *plan.format));
    const auto copies = plan.format->coarse() ? nullptr : copies_.Find(queue.device());
    if (copies == nullptr || copies->most < task.k) {
      return RunRounds(queue, points_, filter.get(), task, plan);
    }
    ASSIGN_OR_RETURN(const Filter thinned, filter->WithoutSurplus(queue, *copies, task.k));
    return RunRounds(queue, points_, &thinned, task, plan);
  }

  const Rows points_;
  Record coarse_;
  Record fine_;
  DeviceCache<Copies> copies_;
  std::atomic<bool> reused_ = false;
  std::atomic<bool> on_trial_ = false;
};

}  // namespace

SearcherPtr MakeBruteForce(Rows points) { return std::make_shared<BruteForce>(std::move(points)); }

Footprint BruteForceFootprint(const DeviceFacts& facts, const Space& space) {
  size_t filters = 0;
  for (const Prospect& filter : UntriedFilters(facts, space, false)) {
    filters += filter.format.row_bytes + sizeof(float);
  }
  // With a large k, one query's scan sorts every point, in two sets of runs. Lists and runs for
  // more than one query come out of ScratchBytes. Hiding copies needs less than such runs.
  const size_t runs = 3 * space.neighbour_bytes();
  return {filters + runs, 2 * sizeof(uint32_t)};
}

double BruteForceSeconds(const DeviceFacts& facts, const Space& space, int64_t n, int64_t m,
                         int64_t k, bool built) {
  if (m == 0) return built ? 0 : FilterBuildSeconds(facts, space, n);
  return PlanSearch(facts, {space, n, m, k}, UntriedFilters(facts, space, built)).seconds;
}

}  // namespace clserve::knn
