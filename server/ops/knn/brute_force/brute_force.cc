#include "server/ops/knn/brute_force/brute_force.h"

#include <atomic>
#include <cmath>
#include <utility>

#include "server/ops/knn/brute_force/in_pieces.h"
#include "server/ops/knn/brute_force/run_rounds.h"
#include "server/ops/knn/brute_force/screen_set.h"
#include "server/ops/knn/inflation.h"
#include "server/ops/knn/listed_queries.h"
#include "server/values/device_cache.h"

namespace clserve::knn {
namespace {

constexpr double kLeastInflation = 0.01;
// If at most one query in this many is unfinished, the cause is bad luck rather than the data.
constexpr int64_t kQueriesPerUnlucky = 256;
// Once limits have proved too loose, this many searches find bounds of their own.
constexpr int kSearchesInDoubtOfLimits = 256;
// While this share of the rows is live, it is faster to measure the deleted ones that pass a screen
// than to hide them all. Once those have raised the inflation by this factor, because they crowd
// around the queries, the next searches hide them.
constexpr double kLeastLiveShareWithoutHiding = 0.8;
constexpr double kInflationByCrowding = 4;
constexpr int kSearchesHidingAfterCrowding = 256;

// A point with this many earlier copies has at least k eligible ones, which all win the tie. So it
// is never a neighbour.
int64_t EnoughCopies(const SearchTask& task) {
  return task.k + (task.eligible != nullptr ? task.eligible->excluded() : 0);
}

// The tally is read at the queue's next wait, so one wait serves this search and all that are
// queued after it.
std::shared_ptr<const Tally> TallyAtFinish(CommandQueue& queue,
                                           const UnfinishedQueries& leftovers) {
  const auto tally = std::make_shared<Tally>();
  queue.ReadAtFinish(leftovers.tally, Bytes(tally, tally.get(), sizeof(Tally)));
  return tally;
}

// Uses a screen of short rows, the coarse screen, the fine one or a scan, whichever should be
// fastest. The queries that a screen cannot finish go to the others, and then to a scan.
class BruteForce final : public BruteForceSearcher {
 public:
  explicit BruteForce(SearcherUse use) : set_(use) {}

  absl::Status Build(CommandQueue& queue, const Points& points) override {
    next_search_is_first_ = true;
    return set_.BuildForIndex(queue, points);
  }

  absl::StatusOr<QueuedSearch> Begin(CommandQueue& queue, const Points& points,
                                     const SearchTask& task,
                                     const FinalResults* /*final_results*/) override {
    const SearchRequest search{queue, points, task};
    RETURN_IF_ERROR(
        set_.ConsiderShortRows(queue, points, queries_so_far_ += task.queries.count, task.k));
    std::vector<ScreenOption> screens = set_.Options(queue.facts(), points.space());
    // An index's first search always uses the coarsest screen, to measure its inflation on this
    // data.
    const bool is_trial =
        !task.is_filtered && next_search_is_first_.exchange(false) && !screens.empty();
    const Plan plan =
        is_trial ? PlanSearch(queue.facts(), search.problem(), {&screens.front(), 1}, false)
                 : set_.PlanWithRoom(search, search.problem(), screens, /*may_scan=*/true);
    for (const ScreenOption& screen : screens) {
      if (task.is_filtered || plan.format == screen.format) continue;
      set_.SetInflation(screen.format,
                        InflationAfterDisuse(screen.inflation, set_.UsualInflation(screen.format)));
    }
    const std::optional<Plan> shorter =
        is_trial ? std::nullopt : FasterByLimits(search, plan, screens);
    return QueuePlan(search, shorter ? *shorter : plan, std::move(screens));
  }

  absl::StatusOr<TreeOrScreen> TreeOrScreenFor(CommandQueue& queue, const Points& points,
                                               int64_t queries) override {
    if (points.stored()) return TreeOrScreen{};
    RETURN_IF_ERROR(set_.ConsiderShortRows(queue, points, queries));
    const SearchTask task{.queries = Rows(points.space(), queries, {})};
    const SearchRequest search{queue, points, task};
    std::vector<ScreenOption> screens = set_.Options(queue.facts(), points.space());
    Problem problem = search.problem();
    problem.is_for_radius = true;
    const Plan plan = set_.PlanWithRoom(search, problem, screens, /*may_scan=*/true);
    if (!plan.format) return TreeOrScreen{};
    ASSIGN_OR_RETURN(std::shared_ptr<const Screen> screen,
                     set_.GetOrBuild(queue, points, *plan.format));
    return TreeOrScreen{.screen = std::move(screen)};
  }

  std::shared_ptr<const Screen> FindScreen(CommandQueue& queue, const Points& points) override {
    const std::vector<ScreenOption> screens = set_.Options(queue.facts(), points.space());
    return screens.empty() ? nullptr : set_.Find(screens.front().format);
  }

  double SecondsWithShortRows(const DeviceFacts& facts, const Space& space, int64_t n, int64_t m,
                              int64_t k) const override {
    const std::optional<ScreenOption> screen = set_.ShortRowsOption();
    return screen ? PlanSearch(facts, {space, n, m, k}, {&*screen, 1}).seconds : INFINITY;
  }

  size_t HeldBytes() const override { return set_.bytes() + copies_.bytes(); }

 private:
  // A plan that relies on the task's limits, if there is one that should be faster than `usual`.
  std::optional<Plan> FasterByLimits(const SearchRequest& search, const Plan& usual,
                                     std::span<const ScreenOption> screens) {
    const SearchTask& task = search.task;
    // Limits that prove too loose must be remembered for later searches. That happens only for an
    // index, and only without a filter.
    if (!usual.format || task.earlier_points == 0 || task.is_filtered || !set_.is_for_index()) {
      return std::nullopt;
    }
    if (searches_left_in_doubt_ > 0) {
      --searches_left_in_doubt_;
      return std::nullopt;
    }
    // What searches have measured under limits is less than the screen's own inflation.
    ScreenOption screen = *std::ranges::find_if(
        screens, [&](const ScreenOption& known) { return known.format == usual.format; });
    screen.inflation = std::max(screen.inflation, set_.UsualInflation(screen.format));
    std::optional<Plan> plan =
        PlanByLimits(search.queue.facts(), search.problem(), screen, task.earlier_points);
    return plan && plan->seconds < usual.seconds ? plan : std::nullopt;
  }

  // Whether to leave deleted rows in the screen, for the selection to reject. A single sweep would
  // take its bounds from them, and rows that are not on the device would be fetched.
  bool ShowsDeletedRows(const SearchRequest& search, const Plan& plan) {
    const SearchTask& task = search.task;
    if (task.eligible == nullptr || task.is_filtered || task.depth > 0 ||
        task.eligible->share() < kLeastLiveShareWithoutHiding || !plan.guesses ||
        plan.rounds.front().is_single || search.points.stored()) {
      return false;
    }
    if (searches_left_hiding_ <= 0) return true;
    --searches_left_hiding_;
    return false;
  }

  // Queues `plan`. `screens` are those that these queries have not yet been through.
  absl::StatusOr<QueuedSearch> QueuePlan(const SearchRequest& search, const Plan& plan,
                                         std::vector<ScreenOption> screens) {
    const auto& [queue, points, task] = search;
    if (plan.sifts) return QueueSifting(search, plan);
    if (!plan.format) {
      const bool in_pieces =
          plan.in_pieces && (points.stored() || points.count() > points.piece_rows());
      RETURN_IF_ERROR(in_pieces ? SearchInPieces(queue, points, task)
                                : RunRounds(queue, points, nullptr, task, plan).status());
      return QueuedSearch{};
    }
    ASSIGN_OR_RETURN(std::shared_ptr<const Screen> screen,
                     set_.GetOrBuild(queue, points, *plan.format));
    const std::shared_ptr<const Copies> copies = copies_.Find();
    const bool has_surplus_copies = copies != nullptr && copies->most >= EnoughCopies(task);
    const bool shows_deleted = !has_surplus_copies && ShowsDeletedRows(search, plan);
    if (has_surplus_copies || (task.eligible != nullptr && !shows_deleted)) {
      ASSIGN_OR_RETURN(
          Screen with_hidden,
          screen->Hiding(queue, task.eligible, has_surplus_copies ? copies.get() : nullptr,
                         EnoughCopies(task)));
      screen = std::make_shared<const Screen>(std::move(with_hidden));
    }
    ASSIGN_OR_RETURN(const UnfinishedQueries leftovers,
                     RunRounds(queue, points, screen.get(), task, plan));
    const std::shared_ptr<const Tally> tally = TallyAtFinish(queue, leftovers);
    return QueuedSearch{.complete = [=, this, screens = std::move(screens),
                                     knew_copies = copies != nullptr]() -> absl::StatusOr<bool> {
      RETURN_IF_ERROR(search.queue.Finish());
      if (shows_deleted) return CompleteWithDeleted(search, plan, screens, *tally, leftovers.which);
      return Complete(search, plan, screens, *tally, leftovers.which, knew_copies);
    }};
  }

  // A query whose list overflows, as it does among very many ties, is finished by a scan.
  static absl::StatusOr<QueuedSearch> QueueSifting(const SearchRequest& search, const Plan& plan) {
    ASSIGN_OR_RETURN(const UnfinishedQueries leftovers,
                     RunRounds(search.queue, search.points, nullptr, search.task, plan));
    const std::shared_ptr<const Tally> tally = TallyAtFinish(search.queue, leftovers);
    return QueuedSearch{.complete = [=]() -> absl::StatusOr<bool> {
      RETURN_IF_ERROR(search.queue.Finish());
      if (tally->unfinished == 0) return false;
      *search.task.rescanned += tally->unfinished;
      RETURN_IF_ERROR(SearchListedQueries(
          search.queue, search.task, leftovers.which, tally->unfinished, [&](SearchTask& some) {
            return RunScan(search.queue, search.points.on_device().value(), some);
          }));
      return true;
    }};
  }

  // Takes the place of Complete for a search that did not hide the deleted rows. It may have had
  // them to blame, so it says nothing about the screen.
  absl::StatusOr<bool> CompleteWithDeleted(const SearchRequest& search, const Plan& plan,
                                           const std::vector<ScreenOption>& screens,
                                           const Tally& tally, const Buffer& which) {
    const int64_t queries = search.task.queries.count;
    const double known =
        std::ranges::find(screens, plan.format.value(), &ScreenOption::format)->inflation;
    if (tally.unfinished > queries / kQueriesPerUnlucky ||
        InflationOf(plan, queries, tally) > kInflationByCrowding * known) {
      searches_left_hiding_ = kSearchesHidingAfterCrowding;
    }
    if (tally.unfinished == 0) return false;
    RETURN_IF_ERROR(SearchAgain(search, which, tally.unfinished, screens, /*cautious=*/false));
    return true;
  }

  // Updates the screen's inflation from the search's tally, and searches again for the unfinished
  // queries, which `which` lists. `knew_copies` says whether common rows had been looked for before
  // the search ran.
  absl::StatusOr<bool> Complete(const SearchRequest& search, const Plan& plan,
                                std::vector<ScreenOption> screens, const Tally& tally,
                                const Buffer& which, bool knew_copies) {
    CommandQueue& queue = search.queue;
    const auto used = std::ranges::find_if(
        screens, [&](const ScreenOption& screen) { return screen.format == plan.format; });
    const int64_t queries = search.task.queries.count;
    const int64_t unfinished = tally.unfinished;
    if (plan.guesses && !search.task.is_filtered) {
      // Limits can bring the inflation below 1. That is remembered only if they come from earlier
      // partitions, as they then do in every search, and not from a max_distance, which the next
      // search may lack.
      const bool always_limited = search.task.limits && std::isinf(search.task.limit);
      const double measured =
          std::max(InflationOf(plan, queries, tally), always_limited ? kLeastInflation : 1);
      set_.SetInflation(used->format, InflationAfterUse(used->inflation, measured, queries));
    }
    if (unfinished == 0) return false;
    const auto search_again = [&](bool cautious) -> absl::StatusOr<bool> {
      RETURN_IF_ERROR(SearchAgain(search, which, unfinished, screens, cautious));
      return true;
    };
    if (plan.relies_on_limits) {
      // These points are nearer to some queries than earlier ones were, which is no fault of the
      // screen's.
      searches_left_in_doubt_ = kSearchesInDoubtOfLimits;
      return search_again(/*cautious=*/false);
    }

    // Copies are looked for only now that lists have overflowed, since most data has few. They are
    // held, so that the next try finds them and does not come back here.
    std::shared_ptr<const Copies> copies;
    // If the fine screen has room set aside, it is tried first, since it is cheap to build.
    if (!knew_copies && (!plan.format->coarse() || !set_.plans_second_screen())) {
      ASSIGN_OR_RETURN(copies,
                       copies_.GetOrBuild(queue, [&] { return FindCopies(queue, search.points); }));
    }
    // The next try uses the same screen with surplus copies hidden, if there are any. Otherwise it
    // is the same screen without guesses, since a few unlucky queries are no reason to build
    // another screen or to stream every row. Failing that, it is one of the other screens.
    const bool other_is_built = std::ranges::any_of(screens, [&](const ScreenOption& screen) {
      return &screen != &*used && set_.IsBuilt(screen.format);
    });
    const bool are_few = unfinished <= CeilDiv(queries, kQueriesPerUnlucky);
    bool cautious = false;
    if (copies != nullptr && copies->most >= EnoughCopies(search.task)) {
      used->inflation = set_.UsualInflation(used->format);
      set_.SetInflation(used->format, used->inflation);
      std::iter_swap(screens.begin(), used);
      screens.resize(1);
    } else if (plan.guesses && set_.is_for_index() && !other_is_built &&
               (are_few || search.points.stored())) {
      cautious = true;
      std::iter_swap(screens.begin(), used);
    } else {
      screens.erase(used);
    }
    return search_again(cautious);
  }

  // Retries the first `count` of the queries that `which` lists.
  absl::Status SearchAgain(const SearchRequest& search, const Buffer& which, int64_t count,
                           const std::vector<ScreenOption>& screens, bool cautious) {
    return SearchListedQueries(search.queue, search.task, which, count, [&](SearchTask& some) {
      return Retry({search.queue, search.points, some}, screens, cautious);
    });
  }

  // Searches again for unfinished queries. If `cautious`, it uses the first of `screens`, without
  // guesses.
  absl::Status Retry(const SearchRequest& search, std::vector<ScreenOption> screens,
                     bool cautious) {
    Problem problem = search.problem();
    problem.cautious = cautious;
    const Plan plan = cautious
                          ? PlanSearch(search.queue.facts(), problem, {&screens.front(), 1}, false)
                          : set_.PlanWithRoom(search, problem, screens, !set_.is_for_index());
    if (!plan.format) *search.task.rescanned += problem.m;
    ASSIGN_OR_RETURN(const QueuedSearch queued, QueuePlan(search, plan, std::move(screens)));
    return queued.Complete().status();
  }

  ScreenSet set_;
  DeviceCache<Copies> copies_;
  std::atomic<int64_t> queries_so_far_ = 0;
  std::atomic<int> searches_left_in_doubt_ = 0;
  std::atomic<int> searches_left_hiding_ = 0;
  std::atomic<bool> next_search_is_first_ = false;
};

}  // namespace

std::unique_ptr<BruteForceSearcher> MakeBruteForce(SearcherUse use) {
  return std::make_unique<BruteForce>(use);
}

ScreenBytes ScreenBytesPerPoint(const DeviceFacts& facts, const Space& space) {
  if (!CanScreen(facts, {space, 2 * kScreenBlock, 1, 1})) return {};
  const size_t fine = ScreenFormat::Fine(facts, space).BytesPerPoint();
  const std::optional<ScreenFormat> coarse = ScreenFormat::Coarse(facts, space);
  return coarse ? ScreenBytes{coarse->BytesPerPoint(), fine} : ScreenBytes{fine};
}

double BruteForceSeconds(const DeviceFacts& facts, const Space& space, int64_t n, int64_t m,
                         int64_t k, bool built) {
  if (m == 0) return built ? 0 : ScreenSetBuildSeconds(facts, space, n);
  return PlanSearch(facts, {space, n, m, k}, UntriedScreens(facts, space, built)).seconds;
}

}  // namespace clserve::knn
