#include "server/ops/knn/brute_force/brute_force.h"

#include <atomic>
#include <cmath>
#include <utility>

#include "server/ops/knn/brute_force/fetch.h"
#include "server/ops/knn/brute_force/in_pieces.h"
#include "server/ops/knn/brute_force/run_rounds.h"
#include "server/ops/knn/brute_force/shortening.h"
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
// An index with this many points looks for short rows as soon as it is built. A smaller one waits
// for real queries, since it may well be a segment that is soon merged with others.
constexpr int64_t kLeastPointsShortenedAtOnce = 1 << 17;
// An index chooses its short rows as if it will answer this many queries, in batches of this size
// and for this many neighbours.
constexpr int64_t kAssumedLifetimeQueries = 1 << 22;
constexpr int64_t kUsualBatch = 10240;
constexpr int64_t kUsualK = 10;
// If there is room for only one screen, one of full rows replaces that of short rows when it would
// be this many times faster.
constexpr double kWorthReplacing = 1.5;

// The screens of full rows that the device offers, coarse first, each with its default inflation.
std::vector<ScreenOption> UntriedScreens(const DeviceFacts& facts, const Space& space, bool built) {
  std::vector<ScreenOption> screens;
  if (!CanScreen(facts, {space, 2 * kScreenBlock, 1, 1})) return screens;
  for (const ScreenFormat& format : ScreenFormat::AllOfWidth(facts, space, space.d)) {
    screens.push_back({format, format.typical_inflation(), built});
  }
  return screens;
}

Problem ProblemAmong(const DeviceFacts& facts, const Points& points, int64_t m, int64_t k) {
  Problem problem{points.space(), points.count(), m, k};
  if (const std::optional<StoredRows>& stored = points.stored()) {
    problem.fetched_rows = MostFetchedRows(facts, *stored);
    problem.fetched_row_bytes = stored->given_row_bytes();
    problem.streaming_seconds = StreamingSeconds(facts, problem, points.piece_rows());
  }
  return problem;
}

// A point with this many earlier copies has at least k eligible ones, which all win the tie. So it
// is never a neighbour.
int64_t EnoughCopies(const SearchTask& task) {
  return task.k + (task.eligible != nullptr ? task.eligible->excluded() : 0);
}

// Uses a screen of short rows, the coarse screen, the fine one or a scan, whichever should be
// fastest. The queries that a screen cannot finish go to the others, and then to a scan.
class BruteForce final : public BruteForceSearcher {
 public:
  explicit BruteForce(SearcherUse use) : use_(use) {}

  absl::Status Build(CommandQueue& queue, const Points& points) override {
    is_built_for_index_ = true;
    next_search_is_first_ = true;
    if (!CanScreen(queue.facts(), {points.space(), points.count(), 1, 1})) return absl::OkStatus();
    if (std::max(points.count(), use_.segment_points) >= kLeastPointsShortenedAtOnce) {
      RETURN_IF_ERROR(ConsiderShortRows(queue, points, kAssumedLifetimeQueries, kUsualK));
    }
    return ScreenOf(queue, points, KnownScreens(queue, points).front().format).status();
  }

  absl::StatusOr<QueuedSearch> Begin(CommandQueue& queue, const Points& points,
                                     const SearchTask& task,
                                     const FinalResults* /*final_results*/) override {
    const Request search{queue, points, task};
    RETURN_IF_ERROR(
        ConsiderShortRows(queue, points, queries_so_far_ += task.queries.count, task.k));
    std::vector<ScreenOption> screens = KnownScreens(queue, points);
    // An index's first search always uses the coarsest screen, to measure its inflation on this
    // data.
    const bool is_trial =
        !task.is_filtered && next_search_is_first_.exchange(false) && !screens.empty();
    const Plan plan =
        is_trial ? PlanSearch(queue.facts(), ProblemOf(search), {&screens.front(), 1}, false)
                 : PlanWithRoom(search, ProblemOf(search), screens, /*may_scan=*/true);
    for (const ScreenOption& screen : screens) {
      if (task.is_filtered || plan.format == screen.format) continue;
      RecordOf(screen.format).inflation =
          InflationAfterDisuse(screen.inflation, UsualInflation(screen.format));
    }
    const std::optional<Plan> shorter =
        is_trial ? std::nullopt : FasterByLimits(search, plan, screens);
    return QueuePlan(search, shorter ? *shorter : plan, std::move(screens));
  }

  absl::StatusOr<TreeOrScreen> TreeOrScreenFor(CommandQueue& queue, const Points& points,
                                               int64_t queries) override {
    if (points.stored()) return TreeOrScreen{};
    RETURN_IF_ERROR(ConsiderShortRows(queue, points, queries, kUsualK));
    const SearchTask task{.queries = Rows(points.space(), queries, {})};
    const Request search{queue, points, task};
    std::vector<ScreenOption> screens = KnownScreens(queue, points);
    Problem problem = ProblemOf(search);
    problem.is_for_radius = true;
    const Plan plan = PlanWithRoom(search, problem, screens, /*may_scan=*/true);
    if (!plan.format) return TreeOrScreen{};
    ASSIGN_OR_RETURN(std::shared_ptr<const Screen> screen, ScreenOf(queue, points, *plan.format));
    return TreeOrScreen{.screen = std::move(screen)};
  }

  std::shared_ptr<const Screen> FindScreen(CommandQueue& queue, const Points& points) override {
    const std::vector<ScreenOption> screens = KnownScreens(queue, points);
    return screens.empty() ? nullptr : RecordOf(screens.front().format).screen.Find();
  }

  double SecondsWithShortRows(const DeviceFacts& facts, const Space& space, int64_t n, int64_t m,
                              int64_t k) const override {
    if (short_rows_ != ShortRows::kUsed) return INFINITY;
    const std::array screens = {ScreenOption{shortening_.format, shortening_.inflation, true}};
    return PlanSearch(facts, {space, n, m, k}, screens).seconds;
  }

  size_t HeldBytes() const override {
    return short_.screen.bytes() + coarse_.screen.bytes() + fine_.screen.bytes() + copies_.bytes();
  }

 private:
  struct Request {
    CommandQueue& queue;
    const Points& points;
    const SearchTask& task;
  };

  struct ScreenRecord {
    DeviceCache<Screen> screen;
    // The inflation that recent searches have measured, or 0 before the first.
    std::atomic<double> inflation = 0;
  };

  enum class ShortRows { kNotConsidered, kUnused, kUsed };

  ScreenRecord& RecordOf(const ScreenFormat& format) {
    if (format.shortened) return short_;
    return format.coarse() ? coarse_ : fine_;
  }

  double UsualInflation(const ScreenFormat& format) const {
    return format.shortened ? shortening_.inflation : format.typical_inflation();
  }

  static Problem ProblemOf(const Request& search) {
    const SearchTask& task = search.task;
    Problem problem = ProblemAmong(search.queue.facts(), search.points, task.queries.count, task.k);
    problem.residuals = task.residuals;
    problem.eligible_share = task.eligible_share();
    return problem;
  }

  // Decides once whether to use short rows, when the total of `queries` has become enough to repay
  // the looking. Their screen takes the room that was planned for the first screen of full rows.
  absl::Status ConsiderShortRows(CommandQueue& queue, const Points& points, int64_t queries,
                                 int64_t k) {
    ShortRows state = short_rows_;
    if (state != ShortRows::kNotConsidered ||
        !WorthLookingForAxes(queue.facts(), {points.space(), points.count(), queries, k}) ||
        !short_rows_.compare_exchange_strong(state, ShortRows::kUnused)) {
      return absl::OkStatus();
    }
    const std::vector<ScreenOption> screens = KnownScreens(queue, points);
    if (is_built_for_index_) {
      // The choice lasts, so it is made for all the searches to come.
      queries = kAssumedLifetimeQueries;
      k = kUsualK;
    }
    const Problem problem = ProblemAmong(queue.facts(), points, std::min(queries, kUsualBatch), k);
    absl::StatusOr<std::optional<Shortening>> chosen =
        ChooseShortening(queue, points, problem, screens, queries);
    // A call that is cancelled leaves the question to the next.
    if (!chosen.ok()) short_rows_ = ShortRows::kNotConsidered;
    if (!chosen.ok() || !chosen->has_value()) return chosen.status();
    shortening_ = **std::move(chosen);
    short_rows_ = ShortRows::kUsed;
    RecordOf(screens.front().format).screen.Drop();
    return ScreenOf(queue, points, shortening_.format).status();
  }

  // The screens, with what searches have learnt of them.
  std::vector<ScreenOption> KnownScreens(CommandQueue& queue, const Points& points) {
    // An index repays a screen over many searches, so its screens count as built already.
    std::vector<ScreenOption> screens =
        UntriedScreens(queue.facts(), points.space(), is_built_for_index_);
    if (short_rows_ == ShortRows::kUsed) {
      screens.insert(screens.begin(),
                     {shortening_.format, shortening_.inflation, is_built_for_index_});
    }
    for (ScreenOption& screen : screens) {
      const ScreenRecord& record = RecordOf(screen.format);
      if (record.inflation > 0) screen.inflation = record.inflation;
      screen.built = screen.built || record.screen.bytes() > 0;
    }
    return screens;
  }

  // Whether a format of full rows is the finer of two.
  static bool IsSecondScreen(const Request& search, const ScreenFormat& format) {
    return !format.coarse() && ScreenFormat::Coarse(search.queue.facts(), search.points.space());
  }

  // Whether the search can have this screen on the device while it runs.
  bool HasRoomFor(const Request& search, const ScreenFormat& format) {
    if (format.shortened) return true;
    const bool is_planned =
        IsSecondScreen(search, format) ? use_.plans_second_screen : short_rows_ != ShortRows::kUsed;
    if (is_planned) return true;
    ScreenRecord& record = RecordOf(format);
    const size_t bytes = (search.points.count() + 2 * kScreenBlock) * format.BytesPerPoint();
    return record.screen.bytes() > 0 ? search.queue.TryHold(&record, bytes)
                                     : search.queue.TryClaim(&record, bytes);
  }

  // Plans the fastest search that there is room for. A screen that would be faster but does not fit
  // is removed from `screens`, unless it is worth dropping the screen of short rows to make room
  // for it.
  Plan PlanWithRoom(const Request& search, const Problem& problem,
                    std::vector<ScreenOption>& screens, bool may_scan) {
    Plan plan = PlanSearch(search.queue.facts(), problem, screens, may_scan);
    if (!plan.format || HasRoomFor(search, *plan.format)) return plan;
    std::vector<ScreenOption> others = screens;
    std::erase_if(others, [&](const ScreenOption& screen) { return screen.format == plan.format; });
    Plan without = PlanWithRoom(search, problem, others, may_scan);
    // If short rows are no longer among the screens, these are only the queries that they left
    // unfinished. Those are too few to judge short rows by, unless every row would have to be
    // streamed for them.
    const bool short_rows_may_be_at_fault =
        screens.front().format.shortened || (search.points.stored() && !without.format);
    if (IsSecondScreen(search, *plan.format) || !short_rows_may_be_at_fault ||
        without.seconds < kWorthReplacing * plan.seconds) {
      screens = std::move(others);
      return without;
    }
    // The queries are unlike the points, or candidates have become dearer since the rows were
    // shortened.
    short_rows_ = ShortRows::kUnused;
    short_.screen.Drop();
    std::erase_if(screens, [](const ScreenOption& screen) { return screen.format.shortened; });
    return plan;
  }

  // A plan that relies on the task's limits, if there is one that should be faster than `usual`.
  std::optional<Plan> FasterByLimits(const Request& search, const Plan& usual,
                                     std::span<const ScreenOption> screens) {
    const SearchTask& task = search.task;
    // Limits that prove too loose must be remembered for later searches. That happens only for an
    // index, and only without a filter.
    if (!usual.format || task.earlier_points == 0 || task.is_filtered || !is_built_for_index_) {
      return std::nullopt;
    }
    if (searches_left_in_doubt_ > 0) {
      --searches_left_in_doubt_;
      return std::nullopt;
    }
    // What searches have measured under limits is less than the screen's own inflation.
    ScreenOption screen = *std::ranges::find_if(
        screens, [&](const ScreenOption& known) { return known.format == usual.format; });
    screen.inflation = std::max(screen.inflation, UsualInflation(screen.format));
    std::optional<Plan> plan =
        PlanByLimits(search.queue.facts(), ProblemOf(search), screen, task.earlier_points);
    return plan && plan->seconds < usual.seconds ? plan : std::nullopt;
  }

  absl::StatusOr<std::shared_ptr<const Screen>> ScreenOf(CommandQueue& queue, const Points& points,
                                                         const ScreenFormat& format) {
    return RecordOf(format).screen.GetOrBuild(queue, [&]() -> absl::StatusOr<Screen> {
      const Axes* axes = format.shortened ? &shortening_.axes : nullptr;
      ASSIGN_OR_RETURN(const Frame frame, ChooseFrame(queue, points, format, axes));
      return Screen::Build(queue, points, format, frame);
    });
  }

  // Queues `plan`. `screens` are those that these queries have not yet been through.
  absl::StatusOr<QueuedSearch> QueuePlan(const Request& search, const Plan& plan,
                                         std::vector<ScreenOption> screens) {
    const auto& [queue, points, task] = search;
    if (!plan.format) {
      const bool in_pieces =
          plan.in_pieces && (points.stored() || points.count() > points.piece_rows());
      RETURN_IF_ERROR(in_pieces ? SearchInPieces(queue, points, task)
                                : RunRounds(queue, points, nullptr, task, plan).status());
      return QueuedSearch{};
    }
    ASSIGN_OR_RETURN(std::shared_ptr<const Screen> screen, ScreenOf(queue, points, *plan.format));
    const std::shared_ptr<const Copies> copies = copies_.Find();
    const bool has_surplus_copies = copies != nullptr && copies->most >= EnoughCopies(task);
    if (has_surplus_copies || task.eligible != nullptr) {
      ASSIGN_OR_RETURN(
          Screen with_hidden,
          screen->Hiding(queue, task.eligible, has_surplus_copies ? copies.get() : nullptr,
                         EnoughCopies(task)));
      screen = std::make_shared<const Screen>(std::move(with_hidden));
    }
    ASSIGN_OR_RETURN(const UnfinishedQueries leftovers,
                     RunRounds(queue, points, screen.get(), task, plan));
    // One wait then serves this search and all that are queued after it.
    const auto tally = std::make_shared<Tally>();
    queue.ReadAtFinish(leftovers.tally, Bytes(tally, tally.get(), sizeof(Tally)));
    return QueuedSearch{.complete = [=, this, screens = std::move(screens),
                                     knew_copies = copies != nullptr]() -> absl::StatusOr<bool> {
      RETURN_IF_ERROR(search.queue.Finish());
      return Complete(search, plan, screens, *tally, leftovers.which, knew_copies);
    }};
  }

  // Updates the screen's inflation from the search's tally, and searches again for the unfinished
  // queries, which `which` lists. `knew_copies` says whether common rows had been looked for before
  // the search ran.
  absl::StatusOr<bool> Complete(const Request& search, const Plan& plan,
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
      RecordOf(used->format).inflation = InflationAfterUse(used->inflation, measured, queries);
    }
    if (unfinished == 0) return false;
    const auto search_again = [&](bool cautious) -> absl::StatusOr<bool> {
      RETURN_IF_ERROR(
          SearchListedQueries(queue, search.task, which, unfinished, [&](SearchTask& some) {
            return Retry({queue, search.points, some}, screens, cautious);
          }));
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
    if (!knew_copies && (!plan.format->coarse() || !use_.plans_second_screen)) {
      ASSIGN_OR_RETURN(copies,
                       copies_.GetOrBuild(queue, [&] { return FindCopies(queue, search.points); }));
    }
    // The next try uses the same screen with surplus copies hidden, if there are any. Otherwise it
    // is the same screen without guesses, since a few unlucky queries are no reason to build
    // another screen or to stream every row. Failing that, it is one of the other screens.
    const bool other_is_built = std::ranges::any_of(screens, [&](const ScreenOption& screen) {
      return &screen != &*used && RecordOf(screen.format).screen.bytes() > 0;
    });
    const bool are_few = unfinished <= CeilDiv(queries, kQueriesPerUnlucky);
    bool cautious = false;
    if (copies != nullptr && copies->most >= EnoughCopies(search.task)) {
      RecordOf(used->format).inflation = used->inflation = UsualInflation(used->format);
      std::iter_swap(screens.begin(), used);
      screens.resize(1);
    } else if (plan.guesses && is_built_for_index_ && !other_is_built &&
               (are_few || search.points.stored())) {
      cautious = true;
      std::iter_swap(screens.begin(), used);
    } else {
      screens.erase(used);
    }
    return search_again(cautious);
  }

  // Searches again for unfinished queries. If `cautious`, it uses the first of `screens`, without
  // guesses.
  absl::Status Retry(const Request& search, std::vector<ScreenOption> screens, bool cautious) {
    Problem problem = ProblemOf(search);
    problem.cautious = cautious;
    const Plan plan = cautious
                          ? PlanSearch(search.queue.facts(), problem, {&screens.front(), 1}, false)
                          : PlanWithRoom(search, problem, screens, !is_built_for_index_);
    if (!plan.format) *search.task.rescanned += problem.m;
    ASSIGN_OR_RETURN(const QueuedSearch queued, QueuePlan(search, plan, std::move(screens)));
    return queued.Complete().status();
  }

  const SearcherUse use_;
  ScreenRecord short_;
  ScreenRecord coarse_;
  ScreenRecord fine_;
  DeviceCache<Copies> copies_;
  std::atomic<int64_t> queries_so_far_ = 0;
  std::atomic<int> searches_left_in_doubt_ = 0;
  std::atomic<ShortRows> short_rows_ = ShortRows::kNotConsidered;
  // Written once, before `short_rows_` says that it is used.
  Shortening shortening_;
  // Whether Build has run, so that many searches are expected.
  std::atomic<bool> is_built_for_index_ = false;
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
  if (m == 0 && built) return 0;
  if (m == 0) {
    const bool looks = n >= kLeastPointsShortenedAtOnce &&
                       WorthLookingForAxes(facts, {space, n, kAssumedLifetimeQueries, kUsualK});
    return ScreenBuildSeconds(facts, space, n, ScreenFormat::Fine(facts, space)) +
           (looks ? LookingSeconds(facts, space) : 0);
  }
  return PlanSearch(facts, {space, n, m, k}, UntriedScreens(facts, space, built)).seconds;
}

}  // namespace clserve::knn
