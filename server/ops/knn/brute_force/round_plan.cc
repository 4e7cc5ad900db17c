// Plans the rounds of a search through a screen.
#include <cmath>

#include "server/ops/knn/brute_force/planner.h"
#include "server/ops/knn/brute_force/screen/screen.h"
#include "server/ops/knn/memory_budget.h"

namespace clserve::knn {
namespace {

constexpr int kMaxScreenedRounds = 12;
// With tight limits from earlier points, few rounds seem enough. But those limits are no help if
// later rows are nearer to the queries, so no round is more than this many times larger than the
// last.
constexpr double kMaxGrowthUnderLimits = 128;
// Limits alone may bound a sweep of up to this many times the points that they came from. Those
// then include k neighbours, since a screen is used only for at least 4 k points.
constexpr double kMaxGrowthByLimits = 4;
// Lists far longer than needed cost nothing until they are used, and let points that the screen
// cannot tell apart be measured without a scan.
constexpr int64_t kGenerousCapacity = 32768;
// A GPU measures this many bytes on each compute unit in hardly more time than a single row. Rows
// shorter than kLeastChargedRowBytes take as long as rows of that size.
constexpr size_t kIdleUnitBytes = 64 * kKiB;
constexpr size_t kLeastChargedRowBytes = 512;
// Queries share their reads of a sample, which makes measuring it up to this many times cheaper.
constexpr int64_t kMostSharingSample = 4;
// Fetching a first sample larger than this takes longer than the round that it would save.
constexpr int64_t kMaxFetchedSample = 512;
// Fewer queries make too few work-groups to scout with, since each query has only a few slices.
constexpr int64_t kLeastScoutingQueries = 4096;
// The fewest eligible points that are scouted, if there are as many.
constexpr double kLeastScouted = 4096;
// With fewer points than this, passes on a GPU grow.
constexpr int64_t kFewPoints = 1 << 16;

class RoundPlanner : Planner {
 public:
  using Planner::Planner;

  Plan WithBestTactics(const ScreenOption& screen) const {
    Tactics tactics{.scouted = PositionsToScout(screen.format)};
    Plan best = InBestRounds(screen, tactics);
    // Deferring takes another launch in each round, and saves at most what inflation wastes.
    const double launches = static_cast<double>(best.rounds.size()) * costs_.each().launch;
    if (problem_.k <= kMostNeighboursWithTactics && best.wasted_seconds > launches) {
      tactics.defers = true;
      Plan plan = InBestRounds(screen, tactics);
      if (plan.seconds < best.seconds && FitsScratch(plan)) best = std::move(plan);
    }
    return best;
  }

  // Finds the best number of rounds. More rounds take more launches, and fewer let more candidates
  // through.
  Plan InBestRounds(const ScreenOption& screen, const Tactics& tactics) const {
    const int64_t first_end = tactics.scouted > 0 ? tactics.scouted : SampleSize();
    const double growth = static_cast<double>(problem_.n) / static_cast<double>(first_end);
    const int least =
        screen.inflation >= 1
            ? 1
            : 1 + static_cast<int>(std::log(growth) / std::log(kMaxGrowthUnderLimits));
    Plan best = InRounds(screen, least, tactics);
    for (int count = least + 1; count <= kMaxScreenedRounds; ++count) {
      // Each round takes two launches, so this many cannot beat the best plan.
      if (best.seconds < (2 * count + 1) * costs_.each().launch) break;
      Plan plan = InRounds(screen, count, tactics);
      if (plan.seconds >= best.seconds) break;
      best = std::move(plan);
    }
    return best;
  }

  std::optional<Plan> ByLimits(const ScreenOption& screen, int64_t earlier_points) const {
    const double growth = static_cast<double>(problem_.n) * problem_.eligible_share /
                          static_cast<double>(earlier_points);
    if (growth > kMaxGrowthByLimits || problem_.fetched_rows > 0 || !Carries()) return std::nullopt;
    Round sweep = RoundTo(problem_.n);
    sweep.candidates = static_cast<double>(problem_.k) * growth;
    // Lists are no longer than such points need, so that other points overflow them at little cost.
    const double most = 2 * screen.inflation * SafeCount(problem_.k) * growth + 64;
    sweep.capacity = std::min<int64_t>(std::llround(most), problem_.n);
    ChooseParts(sweep, problem_.m, screen.inflation);
    Plan plan{.format = screen.format,
              .rounds = {{.keep = problem_.k, .rank = problem_.k}, sweep},
              .guesses = false,
              .relies_on_limits = true};
    if (!FitsScratch(plan)) return std::nullopt;
    ShareOutScratch(plan, 1);
    return WithTimes(std::move(plan), screen.inflation);
  }

 private:
  // A list is measured at once, so all its rows must be on the device together.
  int64_t LongestList() const {
    return problem_.fetched_rows > 0 ? problem_.fetched_rows : problem_.n;
  }

  // Plans the first round and then `count` screened rounds, which grow by equal factors up to all
  // the points.
  Plan InRounds(const ScreenOption& screen, int count, const Tactics& tactics) const {
    const double safe_inflation = std::max(screen.inflation, screen.format.typical_inflation());
    Plan plan{.format = screen.format, .guesses = !problem_.cautious, .defers = tactics.defers};
    plan.rounds.reserve(count + 2);
    plan.rounds.push_back(tactics.scouted > 0 ? Scouting(screen.format, tactics.scouted)
                                              : Sampling(screen.format));
    const auto add_round = [&](int64_t end) {
      plan.rounds.push_back(RoundAfter(plan, end, safe_inflation));
      ChooseParts(plan.rounds.back(), problem_.m, screen.inflation);
    };
    auto ideal = static_cast<double>(plan.rounds.front().end);
    const double growth = std::pow(static_cast<double>(problem_.n) / ideal, 1.0 / count);
    for (int i = 1; i < count; ++i) {
      const int64_t end = screen.format.RoundEndFrom(std::llround(ideal *= growth));
      if (end > plan.rounds.back().end && end < problem_.n) add_round(end);
    }
    add_round(problem_.n);
    if (plan.defers) add_round(problem_.n);
    ShareOutScratch(plan, safe_inflation / screen.format.typical_inflation());
    return WithTimes(std::move(plan), screen.inflation);
  }

  // A few queries leave a GPU idle, so a large sample costs them little and saves them rounds.
  int64_t SampleSize() const {
    const size_t row_bytes = std::max(problem_.space.row_bytes(), kLeastChargedRowBytes);
    const int64_t idle = facts_.is_cpu ? 0 : facts_.compute_units * kIdleUnitBytes / row_bytes;
    const int64_t sharing = std::min<int64_t>(problem_.m, kMostSharingSample);
    int64_t size = std::min(idle * sharing / problem_.m, problem_.n / 16);
    // A sample must have enough eligible points to bound the next round.
    const auto enough = static_cast<int64_t>(kScreenBlock / problem_.eligible_share);
    size = std::max(size, std::min(enough, problem_.n / 2));
    if (problem_.fetched_rows > 0) {
      size = std::min({size, kMaxFetchedSample, problem_.fetched_rows - kScreenBlock});
    }
    return std::max(kScreenBlock, size);
  }

  // A round that ends at position `end`, with only its ranks filled in.
  Round RoundTo(int64_t end) const {
    const double fraction = static_cast<double>(end) / static_cast<double>(problem_.n);
    const int64_t rank = SafeRank(problem_.k, problem_.cautious ? 1 : fraction);
    return {.end = end, .keep = Carries() ? problem_.k : rank, .rank = rank};
  }

  // A k that fits one run is carried from round to round. A larger one is found only by the last,
  // and the others just tighten the bound.
  bool Carries() const { return problem_.k <= LongestRun(); }

  // A first round that measures every point of a sample.
  Round Sampling(const ScreenFormat& format) const {
    Round round = RoundTo(format.RoundEndFrom(SampleSize()));
    round.candidates = static_cast<double>(round.end);
    ChooseParts(round, problem_.m);
    if (round.parts == 1 && CanBatch(round.keep)) {
      round.batched =
          costs_.BatchesSeconds(round, problem_.m) < costs_.SelectSeconds(round, problem_.m, 1);
    }
    return round;
  }

  // 0 if the first round should not scout.
  int64_t PositionsToScout(const ScreenFormat& format) const {
    if (problem_.cautious || problem_.k > kMostNeighboursWithTactics ||
        problem_.m < kLeastScoutingQueries ||
        !WarpgroupsFor(facts_, format, problem_.m, problem_.n)) {
      return 0;
    }
    // What is scouted is swept again, so it is a small part of many points.
    const int64_t balanced = std::llround(16 * std::sqrt(static_cast<double>(problem_.n)));
    const int64_t least = std::llround(kLeastScouted / problem_.eligible_share);
    return std::min(problem_.n, std::max(balanced, least));
  }

  // A first round that scouts at most about `positions`.
  Round Scouting(const ScreenFormat& format, int64_t positions) const {
    // With three entries or more for each rank, few of the best are lost to a better one in their
    // lane. More slices are free while they only fill the last wave of work-groups.
    const int64_t fewest = CeilDiv(3 * RoundTo(positions).rank, kScoutedInSlice);
    const int64_t pass = std::min(problem_.m, LargestPass(format));
    const int64_t columns = CeilDiv(pass, WarpgroupsOf(facts_, format, pass).value().queries());
    const int64_t filling = RoundUp(fewest * columns, facts_.compute_units) / columns;
    const int64_t blocks = positions / kScreenBlock;
    const int64_t most = std::max<int64_t>(2 * fewest, 6);
    const int64_t slices = std::min({filling, most, blocks, LongestList() / kScoutedInSlice});
    Round round = RoundTo(blocks / slices * slices * kScreenBlock);
    round.scouts = true;
    round.capacity = slices * kScoutedInSlice;
    round.candidates = static_cast<double>(round.capacity);
    return round;
  }

  // The round that follows those of `plan` and ends at position `end`, with the shortest lists that
  // are safe at `inflation`.
  Round RoundAfter(const Plan& plan, int64_t end, double inflation) const {
    Round round = RoundTo(end);
    const Round& previous = plan.rounds.back();
    if (Carries() && !previous.scouts) round.begin = previous.end;
    const auto rank = static_cast<double>(previous.rank);
    const auto earlier = static_cast<double>(previous.end);
    round.candidates = rank * static_cast<double>(end - round.begin) / earlier;
    round.picks = plan.defers;
    // The more points pass, the looser are the bounds that picking gives.
    if (plan.defers && previous.picks) round.carried = rank * std::max(inflation / 24, 0.5);
    if (plan.defers && round.begin < end) {
      // The more points pass, the less their scores say about which are nearest.
      const double least = !plan.format->shortened ? 1 : facts_.is_cpu ? 2 : 1.2;
      const double for_each_rank = std::max(std::sqrt(inflation) / 3, least);
      round.picked =
          std::min<int64_t>(std::llround(static_cast<double>(round.rank) * for_each_rank),
                            2 * kMostNeighboursWithTactics) +
          1;
    }
    const auto positions = static_cast<double>(end - round.begin);
    const double most = 1.2 * inflation * SafeCount(previous.rank) * positions / earlier;
    round.capacity = std::llround(
        std::min(most + (round.keep > LongestRun() ? 2 * LongestRun() : 64), positions));
    // What earlier rounds deferred is still in the list, and what is picked is copied to its end.
    round.capacity += (previous.picks ? previous.capacity : 0) + round.picked;
    round.capacity = std::min(round.capacity, LongestList());
    return round;
  }

  // The encoded queries of a pass stay in the last-level cache. But with few points, a GPU needs
  // more queries than that to make its launches worth their cost.
  int64_t LargestPass(const ScreenFormat& format) const {
    const int64_t cached = CachedQueries(facts_, format);
    if (facts_.is_cpu) return cached;
    return cached * std::clamp<int64_t>(kFewPoints / problem_.n, 1, 16);
  }

  // Sets the size of a pass, and lengthens the lists into the memory that this leaves. The lists of
  // this data are known to get `inflation_over_typical` times as long as is typical.
  void ShareOutScratch(Plan& plan, double inflation_over_typical) const {
    const ScreenFormat& format = *plan.format;
    size_t per_query = 0;
    for (const Round& round : plan.rounds) {
      per_query = std::max(per_query, ScratchPerQuery(round));
    }
    per_query += PassBytes(problem_, format);
    plan.pass = ScreenedPassSize(facts_, problem_, format, per_query, LargestPass(format));

    if (plan.relies_on_limits) return;
    const size_t share = ScratchBytes(facts_) / plan.pass;
    const auto spare =
        static_cast<int64_t>((share - std::min(share, per_query)) / BytesPerListed(plan.defers));
    int64_t generous = std::min({kGenerousCapacity, spare, LongestList()});
    if (format.coarse() && !problem_.cautious && problem_.fetched_rows == 0) {
      // Past this many, the fine screen is cheaper than measuring them, unless it does no better.
      const double fine = costs_.PairSeconds(ScreenFormat::Fine(facts_, problem_.space));
      const double break_even = static_cast<double>(problem_.n) * fine /
                                costs_.CandidateSeconds(costs_.each().uncached_byte);
      generous = std::min<int64_t>(generous, std::llround(break_even * inflation_over_typical));
    }
    for (Round& round : plan.rounds) {
      if (!round.passes_threshold() || round.merges) continue;
      round.capacity = std::max(round.capacity, std::min(generous, (round.end - round.begin) / 6));
    }
    if (!plan.defers) return;
    const int64_t longest = std::ranges::max(plan.rounds, {}, &Round::capacity).capacity;
    for (Round& round : plan.rounds) {
      if (round.picks) round.capacity = longest;
    }
  }
};

}  // namespace

Plan PlanBestRounds(const DeviceFacts& facts, const Problem& problem, const ScreenOption& screen) {
  return RoundPlanner(facts, problem).WithBestTactics(screen);
}

std::optional<Plan> PlanByLimits(const DeviceFacts& facts, const Problem& problem,
                                 const ScreenOption& screen, int64_t earlier_points) {
  return RoundPlanner(facts, problem).ByLimits(screen, earlier_points);
}

Plan PlanRounds(const DeviceFacts& facts, const Problem& problem, const ScreenOption& screen,
                const Tactics& tactics) {
  return RoundPlanner(facts, problem).InBestRounds(screen, tactics);
}

}  // namespace clserve::knn
