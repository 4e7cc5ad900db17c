#include "server/ops/knn/brute_force/plan.h"

#include <cmath>

#include "server/ops/knn/brute_force/round_costs.h"
#include "server/ops/knn/brute_force/screen/screen.h"
#include "server/ops/knn/memory_budget.h"

namespace clserve::knn {
namespace {

constexpr int kMaxScreenedRounds = 12;
// With tight limits from earlier points, few rounds seem enough. But those limits are no help if
// later rows are nearer to the queries, so no round is more than this many times larger than the
// last.
constexpr double kMaxGrowthUnderLimits = 128;
// Lists far longer than needed cost nothing until they are used, and let points that the screen
// cannot tell apart be measured without a scan.
constexpr int64_t kGenerousCapacity = 32768;
// A GPU measures this many bytes on each compute unit in hardly more time than a single row. Rows
// shorter than kShortRowBytes take as long as rows of that size.
constexpr size_t kIdleUnitBytes = 64 * kKiB;
constexpr size_t kShortRowBytes = 512;
// Fetching a first sample larger than this takes longer than the round that it would save.
constexpr int64_t kMaxFetchedSample = 512;
// Fewer queries make too few work-groups to scout with, since each query has only a few slices.
constexpr int64_t kLeastScoutingQueries = 4096;
// The fewest eligible points that are scouted, if there are as many.
constexpr double kLeastScouted = 4096;
// With fewer points than this, passes on a GPU grow.
constexpr int64_t kFewPoints = 1 << 16;
// Candidates are not cut into parts of fewer than this many.
constexpr int64_t kShortestPart = 64;
// On a CPU, a scan takes at least this many queries over a part that stays in the L2 cache.
constexpr int64_t kCpuScanQueries = 16;
constexpr int64_t kMaxCpuParts = 4096;

// The most neighbours that one work-group can keep in local memory.
int64_t LongestRun(const DeviceFacts& facts) {
  if (!HasGpuShape(facts)) return 2048;
  return facts.local_bytes >= 44 * kKiB ? 1024 : 512;
}

// How many of the k nearest of all points a random `fraction` of them holds, at most, for all but a
// few queries in a million. The sum at this rank in the sample then bounds the k nearest.
int64_t SafeRank(int64_t k, double fraction) {
  const double mean = static_cast<double>(k) * fraction;
  return std::min(k, static_cast<int64_t>(std::ceil(mean + 4.5 * std::sqrt(mean) + 3)));
}

// A position, and its score if candidates are deferred.
size_t BytesPerListed(bool defers) { return (defers ? 2 : 1) * sizeof(uint32_t); }

size_t ScratchPerQuery(const Space& space, const Round& round) {
  return round.capacity * BytesPerListed(round.picks) +
         2 * round.run_places() * space.neighbour_bytes();
}

// The size of a pass, if `queries` are divided into equal passes of at most `most`.
int64_t PassSize(int64_t queries, int64_t most) {
  return CeilDiv(queries, CeilDiv(queries, std::max<int64_t>(most, 1)));
}

class Planner {
 public:
  Planner(const DeviceFacts& facts, const Problem& problem)
      : facts_(facts), problem_(problem), costs_(facts, problem), longest_run_(LongestRun(facts)) {}

  Plan Scan() const {
    Plan plan = ScanSingly();
    if (CanBatch(problem_.k)) {
      if (Plan batched = ScanInBatches(); batched.seconds < plan.seconds) plan = std::move(batched);
    }
    plan.in_pieces = problem_.fetched_rows > 0 || !FitsScratch(plan);
    if (problem_.fetched_rows > 0) plan.seconds = problem_.streaming_seconds;
    return plan;
  }

  bool FitsScratch(const Plan& plan) const {
    return std::ranges::all_of(plan.rounds, [&](const Round& round) { return FitsScratch(round); });
  }

  Plan PlanWithScreen(const ScreenOption& screen) const {
    Tactics tactics{.scouted = PositionsToScout(screen.format)};
    Plan best = InBestRounds(screen, tactics);
    // Deferring takes another launch in each round, and saves at most what inflation wastes.
    const double launches = static_cast<double>(best.rounds.size()) * costs_.each().launch;
    if (problem_.k <= kMostNeighboursWithTactics && best.wasted_seconds > launches) {
      tactics.defers = true;
      Plan plan = InBestRounds(screen, tactics);
      if (plan.seconds < best.seconds && FitsScratch(plan)) best = std::move(plan);
    }
    if (!screen.built) {
      best.seconds += ScreenBuildSeconds(facts_, problem_.space, problem_.n, screen.format);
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

 private:
  bool FitsScratch(const Round& round) const {
    return ScratchPerQuery(problem_.space, round) <= ScratchBytes(facts_);
  }

  // A list is measured at once, so all its rows must be on the device together.
  int64_t LongestList() const {
    return problem_.fetched_rows > 0 ? problem_.fetched_rows : problem_.n;
  }

  // A scan that measures each query by itself, and not in a batch.
  Plan ScanSingly() const {
    const int64_t n = problem_.n;
    Round round{.end = n, .keep = problem_.k, .candidates = static_cast<double>(n)};
    const double each = round.candidates * costs_.CandidateSeconds(costs_.each().cached_byte);
    const bool gpu = HasGpuShape(facts_);
    const int64_t queries_per_tile =
        PassSize(problem_.m,
                 std::max<int64_t>(std::llround(kTileSeconds / each), gpu ? 1 : kCpuScanQueries));
    ChooseParts(round, queries_per_tile);
    if (!gpu && !round.merges && queries_per_tile > 1) {
      const int64_t cached = kCpuPartBytes / problem_.space.row_bytes();
      const int64_t length = std::max({cached, 32 * problem_.k, CeilDiv(n, kMaxCpuParts)});
      round = InParts(round, std::max(round.parts, n / length));
    }
    const int64_t fitting = ScratchBytes(facts_) / (ScratchPerQuery(problem_.space, round) + 1);
    return WithTimes(
        {.pass = PassSize(problem_.m, std::min(queries_per_tile, fitting)), .rounds = {round}}, 1);
  }

  // A pass gives each compute unit the same number of batches.
  Plan ScanInBatches() const {
    const auto n = static_cast<double>(problem_.n);
    const Round round{.end = problem_.n, .keep = problem_.k, .candidates = n, .batched = true};
    const int64_t wave = facts_.compute_units * BatchSize(problem_.space);
    const int64_t waves =
        std::llround(kTileSeconds / (facts_.compute_units * costs_.BatchSeconds(round)));
    const int64_t pass = RoundUp(PassSize(problem_.m, waves * wave), wave);
    return WithTimes({.pass = std::min(pass, problem_.m), .rounds = {round}}, 1);
  }

  // A batch and its best must stay in the L2 cache.
  bool CanBatch(int64_t keep) const {
    const size_t bytes =
        (problem_.space.d + 2 * keep) * kBatchBytes + kBatchPoints * problem_.space.row_bytes();
    return facts_.is_cpu && !HasGpuShape(facts_) && !problem_.residuals &&
           bytes <= std::min(kCpuPartBytes, facts_.local_bytes);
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
    const size_t row_bytes = std::max(problem_.space.row_bytes(), kShortRowBytes);
    const int64_t idle = facts_.is_cpu ? 0 : facts_.compute_units * kIdleUnitBytes / row_bytes;
    int64_t size = std::min(idle / problem_.m, problem_.n / 16);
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
  bool Carries() const { return problem_.k <= longest_run_; }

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
    const int64_t columns = CeilDiv(std::min(problem_.m, LargestPass(format)),
                                    WarpgroupsOf(facts_, format).value().queries());
    const int64_t filling = RoundUp(fewest * columns, facts_.compute_units) / columns;
    const int64_t blocks = positions / kScreenBlock;
    const int64_t slices = std::min({filling, 2 * fewest, blocks, LongestList() / kScoutedInSlice});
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
    if (plan.defers && previous.picks) round.carried = rank;
    if (plan.defers && round.begin < end) {
      // The more points pass, the less their scores say about which are nearest.
      const double least = plan.format->shortened ? 2 : 1;
      const double for_each_rank = std::max(std::sqrt(inflation) / 3, least);
      round.picked =
          std::min<int64_t>(std::llround(static_cast<double>(round.rank) * for_each_rank),
                            2 * kMostNeighboursWithTactics) +
          1;
    }
    const auto positions = static_cast<double>(end - round.begin);
    const double most = 1.2 * inflation * (rank + 6 * std::sqrt(rank) + 10) * positions / earlier;
    round.capacity = std::llround(
        std::min(most + (round.keep > longest_run_ ? 2 * longest_run_ : 64), positions));
    // What earlier rounds deferred is still in the list, and what is picked is copied to its end.
    round.capacity += (previous.picks ? previous.capacity : 0) + round.picked;
    round.capacity = std::min(round.capacity, LongestList());
    return round;
  }

  // Cuts each query's candidates into parts, if `keep` is too many for one work-group, or if there
  // are too few queries to fill the device.
  void ChooseParts(Round& round, int64_t queries, double inflation = 1) const {
    if (round.keep > longest_run_) {
      const int64_t most = round.capacity > 0 ? round.capacity : round.end;
      round.merges = true;
      // A single part would keep all of `keep` in local memory, however few its candidates.
      round.parts = std::max<int64_t>(CeilDiv(most, longest_run_), 2);
      round.run_length = CeilDiv(most, round.parts);
      return;
    }
    const auto candidates = static_cast<int64_t>(MeasuredIn(round, inflation));
    const int64_t parts = std::min(4 * facts_.compute_units / queries, candidates / kShortestPart);
    if (parts < 2) return;
    const Round spread = InParts(round, parts);
    if (FitsScratch(spread) && costs_.SelectSeconds(spread, queries, inflation) <
                                   costs_.SelectSeconds(round, queries, inflation)) {
      round = spread;
    }
  }

  static Round InParts(Round round, int64_t parts) {
    round.parts = parts;
    round.run_length = std::min(round.keep, CeilDiv(round.end, parts));
    return round;
  }

  // The encoded queries of a pass stay in the last-level cache. But with few points, a GPU needs
  // more queries than that to make its launches worth their cost.
  int64_t LargestPass(const ScreenFormat& format) const {
    if (facts_.is_cpu) return std::clamp<int64_t>(kMiB / format.row_bytes, 256, 1024);
    const int64_t cached = std::clamp<int64_t>(8 * kMiB / format.row_bytes, 256, 16384);
    return cached * std::clamp<int64_t>(kFewPoints / problem_.n, 1, 16);
  }

  // Sets the size of a pass, and lengthens the lists into the memory that this leaves. The lists of
  // this data are known to get `inflation_over_typical` times as long as is typical.
  void ShareOutScratch(Plan& plan, double inflation_over_typical) const {
    const ScreenFormat& format = *plan.format;
    size_t per_query = 0;
    for (const Round& round : plan.rounds) {
      per_query = std::max(per_query, ScratchPerQuery(problem_.space, round));
    }
    per_query += format.row_bytes + sizeof(Progress);
    if (format.shortened) per_query += format.width * problem_.space.real_bytes();
    const int64_t fitting = ScratchBytes(facts_) / per_query;
    plan.pass = PassSize(problem_.m, std::min(LargestPass(format), fitting));
    if (const int64_t whole = RoundUp(plan.pass, format.query_group); whole <= fitting) {
      plan.pass = std::min(whole, problem_.m);
    }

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
      if (round.capacity == 0 || round.scouts || round.merges) continue;
      round.capacity = std::max(round.capacity, std::min(generous, (round.end - round.begin) / 6));
    }
    if (!plan.defers) return;
    const int64_t longest = std::ranges::max(plan.rounds, {}, &Round::capacity).capacity;
    for (Round& round : plan.rounds) {
      if (round.picks) round.capacity = longest;
    }
  }

  // Fills in the predicted times of `plan` and of its rounds.
  Plan WithTimes(Plan plan, double inflation) const {
    const auto passes = static_cast<double>(CeilDiv(problem_.m, plan.pass));
    for (Round& round : plan.rounds) {
      round.select_seconds = costs_.SelectSeconds(round, plan.pass, inflation);
      if (round.capacity > 0) {
        if (round.begin < round.end)
          round.screen_seconds = costs_.ScreenSeconds(*plan.format, round, plan.pass);
        plan.wasted_seconds +=
            passes * (round.select_seconds - costs_.SelectSeconds(round, plan.pass, 1));
      }
      plan.seconds += passes * (round.screen_seconds + round.select_seconds);
    }
    // Encoding the queries, and reading the tally.
    if (plan.format) plan.seconds += (passes + 0.5) * costs_.each().launch;
    if (plan.format && plan.format->shortened) {
      plan.seconds += passes * costs_.ShorteningSeconds(*plan.format, plan.pass);
    }
    return plan;
  }

  const DeviceFacts& facts_;
  const Problem& problem_;
  const RoundCosts costs_;
  const int64_t longest_run_;
};

}  // namespace

int64_t Round::run_places() const {
  int64_t most = 0;
  for (int64_t runs = parts, length = run_length; runs > 1; runs = CeilDiv(runs, 2)) {
    most = std::max(most, runs * length);
    if (!merges) break;
    length = std::min(2 * length, keep);
  }
  return most;
}

bool CanScreen(const DeviceFacts& facts, const Problem& problem) {
  const ScreenProof proof = problem.space.rule().screen;
  // Without tensor cores, a product of bits would cost as much as their distance.
  if (proof == kNoProof || (proof == kProofOfBits && facts.tensor_cores == TensorCores::kNone)) {
    return false;
  }
  const int64_t measurable =
      problem.fetched_rows > 0 ? std::min(problem.fetched_rows, problem.n) : problem.n;
  return measurable >= 2 * kScreenBlock &&
         problem.k <= std::min<double>(measurable, problem.n * problem.eligible_share) / 4 &&
         problem.space.d <= kMaxScreenedCoordinates;
}

double ScreenBuildSeconds(const DeviceFacts& facts, const Space& space, int64_t n,
                          const ScreenFormat& format) {
  const BruteForceCosts costs = BruteForceCostsOf(facts, space);
  const double shortening =
      format.shortened ? ShorteningSecondsPerRow(facts, space, format.width) : 0;
  const double encoding = static_cast<double>(space.d + 16) * costs.encoded_coordinate;
  return 25 * costs.launch + static_cast<double>(n) * (shortening + encoding);
}

Plan PlanSearch(const DeviceFacts& facts, const Problem& problem,
                std::span<const ScreenOption> screens, bool may_scan) {
  const Planner planner(facts, problem);
  if (screens.empty() || !CanScreen(facts, problem)) return planner.Scan();
  Plan best;
  for (const ScreenOption& screen : screens) {
    Plan plan = planner.PlanWithScreen(screen);
    if (planner.FitsScratch(plan) && (!best.format || plan.seconds < best.seconds)) {
      best = std::move(plan);
    }
  }
  if (!best.format) return planner.Scan();
  if (!may_scan) return best;
  // The inflation was measured on earlier queries, and only another search through the screen can
  // correct it. So a scan must beat the screen even without the time that inflation wastes. That
  // does not go for rows that must be fetched, where finding out would be too slow.
  const double uncertain_seconds =
      problem.fetched_rows > 0 ? 0 : std::max(best.wasted_seconds, 0.0);
  Plan scan = planner.Scan();
  return std::move(scan.seconds < best.seconds - uncertain_seconds ? scan : best);
}

Plan PlanRounds(const DeviceFacts& facts, const Problem& problem, const ScreenOption& screen,
                const Tactics& tactics) {
  return Planner(facts, problem).InBestRounds(screen, tactics);
}

double InflationOf(const Plan& plan, int64_t queries, const Tally& tally) {
  double exact = 0;
  for (const Round& round : std::span(plan.rounds).subspan(1)) exact += round.candidates;
  const double candidates =
      static_cast<double>(tally.candidates) +
      2.0 * tally.unfinished * static_cast<double>(plan.rounds.back().capacity);
  return candidates / (exact * static_cast<double>(queries));
}

}  // namespace clserve::knn
