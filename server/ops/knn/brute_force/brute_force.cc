#include "server/ops/knn/brute_force/brute_force.h"

#include <atomic>
#include <cmath>
#include <utility>

#include "server/ops/knn/brute_force/fetch.h"
#include "server/ops/knn/brute_force/run_rounds.h"
#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/merge.h"
#include "server/ops/knn/search_some.h"
#include "server/values/device_cache.h"

namespace clserve::knn {
namespace {

// An unused screen's measured inflation decays by this factor toward its default with each search,
// so that the screen is eventually tried again.
constexpr double kInflationDecay = 0.97;
// A screen's earlier inflation counts for this many queries, so that a few unlucky ones change it
// little.
constexpr double kRememberedQueries = 8;
constexpr double kLeastInflation = 0.01;
// If at most one query in this many is unfinished, the cause is bad luck rather than the data.
constexpr int64_t kQueriesPerUnlucky = 256;

// The screens that a device has for a space, coarse first, before any has met the data.
std::vector<ScreenOption> UntriedScreens(const DeviceFacts& facts, const Space& space, bool built) {
  std::vector<ScreenOption> screens;
  if (!CanScreen({space, 2 * kScreenBlock, 1, 1})) return screens;
  for (const std::optional<ScreenFormat>& format :
       {ScreenFormat::Coarse(facts, space), std::optional(ScreenFormat::Fine(facts, space))}) {
    if (format) screens.push_back({*format, format->typical_inflation(), built});
  }
  return screens;
}

// For SearchInPieces, when the rows are not on the device. A piece's copy overlaps the last's
// search.
double StreamingSeconds(const DeviceFacts& facts, const Problem& problem, int64_t piece_rows) {
  const int64_t rows = std::min(piece_rows, problem.n);
  const double copying =
      static_cast<double>(rows * problem.fetched_row_bytes) * HostCostsOf(facts).streamed_byte;
  const double searching =
      BruteForceSeconds(facts, problem.space, rows, problem.m, std::min(problem.k, rows), false);
  return static_cast<double>(CeilDiv(problem.n, rows)) *
         (facts.is_cpu ? copying + searching : std::max(copying, searching));
}

// Searches each piece of the points by itself, and merges their neighbours.
absl::Status SearchInPieces(CommandQueue& queue, const Points& points, const SearchTask& task) {
  const Merger merger(queue, task.k, DataType::kUint32);
  Ranking best;
  return points.ForEachPiece(queue, [&](int64_t first, const Rows& piece) {
    int64_t counted_already = 0;
    SearchTask part = task;
    part.k = std::min(task.k, piece.count);
    part.rescanned = &counted_already;
    std::optional<Eligible> eligible;
    if (task.eligible != nullptr) {
      ASSIGN_OR_RETURN(eligible, Eligible::Upload(queue, task.eligible->rows,
                                                  task.eligible->first + first, piece.count));
      part.eligible = &*eligible;
      part.k = std::min(task.k, eligible->count);
    }
    if (best.limits) part.limits = best.limits;
    if (part.k > 0) {
      RETURN_IF_ERROR(part.AllocateResults(queue));
      RETURN_IF_ERROR(MakeBruteForce({})->Search(queue, Points(piece), part));
    }

    const bool is_last = first + piece.count == points.count();
    Ranking merged = is_last ? Ranking{task.sums, task.rows} : Ranking{};
    RETURN_IF_ERROR(merger.Allocate(task.queries, is_last, merged));
    RETURN_IF_ERROR(merger.Merge(best, part, {first}, merged));
    best = merged;
    return absl::OkStatus();
  });
}

// A point with this many earlier copies has k that are eligible, so it is no neighbour.
int64_t EnoughCopies(const SearchTask& task) {
  return task.k + (task.eligible != nullptr ? task.eligible->excluded() : 0);
}

// Uses the coarse screen, the fine one or a scan, whichever should be fastest. The queries that a
// screen cannot finish go to the other, and then to a scan.
class BruteForce final : public Searcher {
 public:
  explicit BruteForce(SearcherUse use) : use_(use) {}

  absl::Status Build(CommandQueue& queue, const Points& points) override {
    is_built_for_index_ = true;
    next_search_is_first_ = true;
    if (!CanScreen({points.space(), points.count(), 1, 1})) return absl::OkStatus();
    return ScreenOf(queue, points, KnownScreens(queue, points).front().format).status();
  }

  absl::StatusOr<Attempt> Begin(CommandQueue& queue, const Points& points,
                                const SearchTask& task) override {
    const Request search{queue, points, task};
    std::vector<ScreenOption> screens = KnownScreens(queue, points);
    // An index's first search shows what the coarsest screen does on its data.
    const bool is_trial =
        !task.is_filtered && next_search_is_first_.exchange(false) && !screens.empty();
    const Plan plan =
        is_trial ? PlanSearch(queue.facts(), ProblemOf(search), {&screens.front(), 1}, false)
                 : PlanWithRoom(search, ProblemOf(search), screens, /*may_scan=*/true);
    for (const ScreenOption& screen : screens) {
      if (task.is_filtered || (plan.format && plan.format->code == screen.format.code)) continue;
      RecordOf(screen.format).inflation =
          std::max(kInflationDecay * screen.inflation,
                   std::min(screen.inflation, screen.format.typical_inflation()));
    }
    return Follow(search, plan, std::move(screens));
  }

  absl::StatusOr<Aid> AidFor(CommandQueue& queue, const Points& points, int64_t queries) override {
    if (points.stored()) return Aid{};
    const SearchTask task{.queries = Rows(points.space(), queries, {})};
    const Request search{queue, points, task};
    std::vector<ScreenOption> screens = KnownScreens(queue, points);
    const Plan plan = PlanWithRoom(search, ProblemOf(search), screens, /*may_scan=*/true);
    if (!plan.format) return Aid{};
    ASSIGN_OR_RETURN(std::shared_ptr<const Screen> screen, ScreenOf(queue, points, *plan.format));
    return Aid{.screen = std::move(screen)};
  }

  size_t HeldBytes() const override {
    return coarse_.screen.bytes() + fine_.screen.bytes() + copies_.bytes();
  }

 private:
  struct Request {
    CommandQueue& queue;
    const Points& points;
    const SearchTask& task;
  };

  struct Record {
    DeviceCache<Screen> screen;
    // As recent searches found it; 0 before the first.
    std::atomic<double> inflation = 0;
  };

  Record& RecordOf(const ScreenFormat& format) { return format.coarse() ? coarse_ : fine_; }

  static Problem ProblemOf(const Request& search) {
    const SearchTask& task = search.task;
    Problem problem{search.points.space(), search.points.count(), task.queries.count, task.k};
    problem.residuals = task.residuals;
    problem.eligible_share = task.eligible_share();
    if (const std::optional<StoredRows>& stored = search.points.stored()) {
      problem.fetched_rows = MostFetchedRows(search.queue.facts(), *stored);
      problem.fetched_row_bytes = stored->given_row_bytes();
      problem.streaming_seconds =
          StreamingSeconds(search.queue.facts(), problem, search.points.piece_rows());
    }
    return problem;
  }

  // The screens, with what searches have learnt of them.
  std::vector<ScreenOption> KnownScreens(CommandQueue& queue, const Points& points) {
    // An index pays for what it builds over many searches.
    std::vector<ScreenOption> screens =
        UntriedScreens(queue.facts(), points.space(), is_built_for_index_);
    for (ScreenOption& screen : screens) {
      const Record& record = RecordOf(screen.format);
      if (record.inflation > 0) screen.inflation = record.inflation;
      screen.built = screen.built || record.screen.bytes() > 0;
    }
    return screens;
  }

  // Whether the search can have this screen on the device while it runs.
  bool HasRoomFor(const Request& search, const ScreenFormat& format) {
    const bool is_second =
        !format.coarse() && ScreenFormat::Coarse(search.queue.facts(), search.points.space());
    if (!is_second || use_.plans_second_screen) return true;
    const size_t bytes = (search.points.count() + 2 * kScreenBlock) * format.BytesPerPoint();
    return fine_.screen.bytes() > 0 ? search.queue.TryHold(&fine_, bytes)
                                    : search.queue.TryClaim(&fine_, bytes);
  }

  // Leaves a screen out of `screens` if it would be the fastest and there is no room for it.
  Plan PlanWithRoom(const Request& search, const Problem& problem,
                    std::vector<ScreenOption>& screens, bool may_scan) {
    Plan plan = PlanSearch(search.queue.facts(), problem, screens, may_scan);
    if (!plan.format || HasRoomFor(search, *plan.format)) return plan;
    screens.pop_back();
    return PlanSearch(search.queue.facts(), problem, screens, may_scan);
  }

  absl::StatusOr<std::shared_ptr<const Screen>> ScreenOf(CommandQueue& queue, const Points& points,
                                                         const ScreenFormat& format) {
    return RecordOf(format).screen.GetOrBuild(queue, [&]() -> absl::StatusOr<Screen> {
      ASSIGN_OR_RETURN(const Frame frame, ChooseFrame(queue, points, format));
      return Screen::Build(queue, points, format, frame);
    });
  }

  // Queues `plan`. `screens` are those that these queries have not yet been through.
  absl::StatusOr<Attempt> Follow(const Request& search, const Plan& plan,
                                 std::vector<ScreenOption> screens) {
    const auto& [queue, points, task] = search;
    if (!plan.format) {
      const bool in_pieces =
          plan.in_pieces && (points.stored() || points.count() > points.piece_rows());
      RETURN_IF_ERROR(in_pieces ? SearchInPieces(queue, points, task)
                                : RunRounds(queue, points, nullptr, task, plan).status());
      return Attempt{};
    }
    ASSIGN_OR_RETURN(std::shared_ptr<const Screen> screen, ScreenOf(queue, points, *plan.format));
    const std::shared_ptr<const Copies> copies = copies_.Find();
    const bool has_surplus = copies != nullptr && copies->most >= EnoughCopies(task);
    if (has_surplus || task.eligible != nullptr) {
      ASSIGN_OR_RETURN(Screen thinned,
                       screen->Hiding(queue, task.eligible, has_surplus ? copies.get() : nullptr,
                                      EnoughCopies(task)));
      screen = std::make_shared<const Screen>(std::move(thinned));
    }
    ASSIGN_OR_RETURN(const Leftovers leftovers, RunRounds(queue, points, screen.get(), task, plan));
    return Attempt{.complete = [=, this, screens = std::move(screens), hid = copies != nullptr] {
      return Complete(search, plan, screens, leftovers, hid);
    }};
  }

  // Learns from the search's tally, and finishes its leftovers. `knew_copies` says whether it ran
  // after copies had been looked for.
  absl::StatusOr<bool> Complete(const Request& search, const Plan& plan,
                                std::vector<ScreenOption> screens, const Leftovers& leftovers,
                                bool knew_copies) {
    CommandQueue& queue = search.queue;
    ASSIGN_OR_RETURN(const std::vector<Tally> tallies, queue.Fetch<Tally>(leftovers.tally, 1));
    const auto used = std::ranges::find_if(screens, [&](const ScreenOption& screen) {
      return screen.format.code == plan.format->code;
    });
    const int64_t queries = search.task.queries.count;
    const int64_t unfinished = tallies[0].unfinished;
    if (plan.guesses && !search.task.is_filtered) {
      // A partition after the first has limits in every search, but max_distance comes and goes.
      const bool always_limited = search.task.limits && std::isinf(search.task.limit);
      const double met =
          std::max(InflationOf(plan, queries, tallies[0]), always_limited ? kLeastInflation : 1);
      RecordOf(used->format).inflation =
          std::lerp(used->inflation, met, queries / (queries + kRememberedQueries));
    }
    if (unfinished == 0) return false;

    // Copies are looked for only now that lists have overflowed, since most data has few. They are
    // held, so that the next try finds them and does not come back here.
    std::shared_ptr<const Copies> copies;
    // If the rows are on the device, the fine screen is tried first, since it is cheap to build.
    if (!knew_copies && (!plan.format->coarse() || search.points.stored())) {
      ASSIGN_OR_RETURN(copies,
                       copies_.GetOrBuild(queue, [&] { return FindCopies(queue, search.points); }));
    }
    // A few unlucky queries are no reason to build another screen, nor to stream every row.
    const bool other_is_built = std::ranges::any_of(screens, [&](const ScreenOption& screen) {
      return &screen != &*used && RecordOf(screen.format).screen.bytes() > 0;
    });
    const bool are_few = unfinished <= CeilDiv(queries, kQueriesPerUnlucky);
    bool cautious = false;
    if (copies != nullptr && copies->most >= EnoughCopies(search.task)) {
      RecordOf(used->format).inflation = used->inflation = used->format.typical_inflation();
      std::iter_swap(screens.begin(), used);
      screens.resize(1);
    } else if (plan.guesses && is_built_for_index_ && !other_is_built &&
               (are_few || search.points.stored())) {
      cautious = true;
      std::iter_swap(screens.begin(), used);
    } else {
      screens.erase(used);
    }
    RETURN_IF_ERROR(
        SearchSome(queue, search.task, leftovers.which, unfinished, [&](SearchTask& some) {
          return Retry({queue, search.points, some}, screens, cautious);
        }));
    return true;
  }

  // Searches for leftover queries. If `cautious`, it starts with the first of `screens` again.
  absl::Status Retry(const Request& search, std::vector<ScreenOption> screens, bool cautious) {
    Problem problem = ProblemOf(search);
    problem.cautious = cautious;
    const Plan plan = cautious
                          ? PlanSearch(search.queue.facts(), problem, {&screens.front(), 1}, false)
                          : PlanWithRoom(search, problem, screens, !is_built_for_index_);
    if (!plan.format) *search.task.rescanned += problem.m;
    ASSIGN_OR_RETURN(const Attempt attempt, Follow(search, plan, std::move(screens)));
    return attempt.Complete().status();
  }

  const SearcherUse use_;
  Record coarse_;
  Record fine_;
  DeviceCache<Copies> copies_;
  std::atomic<bool> is_built_for_index_ = false;
  std::atomic<bool> next_search_is_first_ = false;
};

}  // namespace

std::unique_ptr<Searcher> MakeBruteForce(SearcherUse use) {
  return std::make_unique<BruteForce>(use);
}

ScreenBytes ScreenBytesPerPoint(const DeviceFacts& facts, const Space& space) {
  if (!CanScreen({space, 2 * kScreenBlock, 1, 1})) return {};
  const size_t fine = ScreenFormat::Fine(facts, space).BytesPerPoint();
  const std::optional<ScreenFormat> coarse = ScreenFormat::Coarse(facts, space);
  return coarse ? ScreenBytes{coarse->BytesPerPoint(), fine} : ScreenBytes{fine};
}

double BruteForceSeconds(const DeviceFacts& facts, const Space& space, int64_t n, int64_t m,
                         int64_t k, bool built) {
  if (m == 0) return built ? 0 : ScreenBuildSeconds(facts, space, n);
  return PlanSearch(facts, {space, n, m, k}, UntriedScreens(facts, space, built)).seconds;
}

}  // namespace clserve::knn
