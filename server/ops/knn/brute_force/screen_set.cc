#include "server/ops/knn/brute_force/screen_set.h"

#include "server/ops/knn/brute_force/fetch.h"
#include "server/ops/knn/brute_force/in_pieces.h"
#include "server/ops/knn/brute_force/screen/screen.h"

namespace clserve::knn {
namespace {

// An index with this many points looks for short rows as soon as it is built. A smaller one waits
// for real queries, since it may well be a segment that is soon merged with others.
constexpr int64_t kLeastPointsShortenedAtOnce = 1 << 17;
// An index chooses its short rows as if it will answer this many queries, in batches of this size.
constexpr int64_t kAssumedLifetimeQueries = 1 << 22;
constexpr int64_t kUsualBatch = 10240;
// If there is room for only one screen, one of full rows replaces that of short rows when it would
// be this many times faster.
constexpr double kWorthReplacing = 1.5;

Problem ProblemAmong(const DeviceFacts& facts, const Points& points, int64_t m, int64_t k) {
  Problem problem{points.space(), points.count(), m, k};
  if (const std::optional<StoredRows>& stored = points.stored()) {
    problem.fetched_rows = MostFetchedRows(facts, *stored);
    problem.fetched_row_bytes = stored->given_row_bytes();
    problem.streaming_seconds = StreamingSeconds(facts, problem, points.piece_rows());
  }
  return problem;
}

// Whether a format of full rows is the finer of two.
bool IsSecondScreen(const SearchRequest& search, const ScreenFormat& format) {
  return !format.coarse() && ScreenFormat::Coarse(search.queue.facts(), search.points.space());
}

}  // namespace

Problem SearchRequest::problem() const {
  Problem problem = ProblemAmong(queue.facts(), points, task.queries.count, task.k);
  problem.residuals = task.residuals;
  problem.eligible_share = task.eligible_share();
  return problem;
}

std::vector<ScreenOption> UntriedScreens(const DeviceFacts& facts, const Space& space, bool built) {
  std::vector<ScreenOption> screens;
  if (!CanScreen(facts, {space, 2 * kScreenBlock, 1, 1})) return screens;
  for (const ScreenFormat& format : ScreenFormat::AllOfWidth(facts, space, space.d)) {
    screens.push_back({format, format.typical_inflation(), built});
  }
  return screens;
}

double ScreenSetBuildSeconds(const DeviceFacts& facts, const Space& space, int64_t n) {
  const bool looks =
      n >= kLeastPointsShortenedAtOnce &&
      WorthLookingForAxes(facts, {space, n, kAssumedLifetimeQueries, ScreenSet::kUsualK});
  return ScreenBuildSeconds(facts, space, n, ScreenFormat::Fine(facts, space)) +
         (looks ? LookingSeconds(facts, space) : 0);
}

absl::Status ScreenSet::BuildForIndex(CommandQueue& queue, const Points& points) {
  is_for_index_ = true;
  if (!CanScreen(queue.facts(), {points.space(), points.count(), 1, 1})) return absl::OkStatus();
  if (std::max(points.count(), use_.segment_points) >= kLeastPointsShortenedAtOnce) {
    RETURN_IF_ERROR(ConsiderShortRows(queue, points, kAssumedLifetimeQueries));
  }
  return GetOrBuild(queue, points, Options(queue.facts(), points.space()).front().format).status();
}

absl::Status ScreenSet::ConsiderShortRows(CommandQueue& queue, const Points& points,
                                          int64_t queries, int64_t k) {
  ShortRows state = short_rows_;
  if (state != ShortRows::kNotConsidered ||
      !WorthLookingForAxes(queue.facts(), {points.space(), points.count(), queries, k}) ||
      !short_rows_.compare_exchange_strong(state, ShortRows::kUnused)) {
    return absl::OkStatus();
  }
  const std::vector<ScreenOption> screens = Options(queue.facts(), points.space());
  if (is_for_index_) {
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
  return GetOrBuild(queue, points, shortening_.format).status();
}

std::optional<ScreenOption> ScreenSet::ShortRowsOption() const {
  if (short_rows_ != ShortRows::kUsed) return std::nullopt;
  return ScreenOption{shortening_.format, shortening_.inflation, /*built=*/true};
}

std::vector<ScreenOption> ScreenSet::Options(const DeviceFacts& facts, const Space& space) {
  std::vector<ScreenOption> screens = UntriedScreens(facts, space, /*built=*/false);
  if (const auto of_short_rows = ShortRowsOption()) screens.insert(screens.begin(), *of_short_rows);
  for (ScreenOption& screen : screens) {
    const Record& record = RecordOf(screen.format);
    if (record.inflation > 0) screen.inflation = record.inflation;
    // An index repays a screen over many searches, so its screens count as built already.
    screen.built = is_for_index_ || IsBuilt(screen.format);
  }
  return screens;
}

bool ScreenSet::HasRoomFor(const SearchRequest& search, const ScreenFormat& format) {
  if (format.shortened) return true;
  const bool is_planned =
      IsSecondScreen(search, format) ? use_.plans_second_screen : short_rows_ != ShortRows::kUsed;
  if (is_planned) return true;
  Record& record = RecordOf(format);
  const size_t bytes = (search.points.count() + 2 * kScreenBlock) * format.BytesPerPoint();
  return record.screen.bytes() > 0 ? search.queue.TryHold(&record, bytes)
                                   : search.queue.TryClaim(&record, bytes);
}

Plan ScreenSet::PlanWithRoom(const SearchRequest& search, const Problem& problem,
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

absl::StatusOr<std::shared_ptr<const Screen>> ScreenSet::GetOrBuild(CommandQueue& queue,
                                                                    const Points& points,
                                                                    const ScreenFormat& format) {
  return RecordOf(format).screen.GetOrBuild(queue, [&]() -> absl::StatusOr<Screen> {
    const Axes* axes = format.shortened ? &shortening_.axes : nullptr;
    ASSIGN_OR_RETURN(const Frame frame, ChooseFrame(queue, points, format, axes));
    return Screen::Build(queue, points, format, frame);
  });
}

}  // namespace clserve::knn
