// Plans a search without a screen: a scan, which measures every point, or rounds that sift.
#include <cmath>

#include "kernels/knn/brute_force/screen/progress.h"
#include "kernels/knn/brute_force/sift.h"
#include "server/ops/knn/brute_force/planner.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/primitives/grids.h"

namespace clserve::knn {
namespace {

// On a CPU, a scan takes at least this many queries over a part that stays in the L2 cache.
constexpr int64_t kCpuScanQueries = 16;
constexpr int64_t kMaxCpuParts = 4096;
// Each round that sifts ends this many times farther on than the last.
constexpr int64_t kSiftingGrowth = 8;
// The room in its lists for points that tie with a bound, or nearly.
constexpr int64_t kRoomForTies = 2048;

class ScanPlanner : Planner {
 public:
  using Planner::Planner;

  Plan Scan() const {
    Plan plan = ScanSingly();
    if (CanBatch(problem_.k)) {
      if (Plan batched = ScanInBatches(); batched.seconds < plan.seconds) plan = std::move(batched);
    }
    plan.in_pieces = problem_.fetched_rows > 0 || !FitsScratch(plan);
    if (problem_.fetched_rows > 0) plan.seconds = problem_.streaming_seconds;
    if (CanSift()) {
      if (Plan sifted = Sifting(); sifted.seconds < plan.seconds && FitsScratch(sifted)) {
        return sifted;
      }
    }
    return plan;
  }

 private:
  int64_t SiftingSample() const { return RoundUp(problem_.k, kScreenBlock); }

  bool CanSift() const {
    return !HasScreen(facts_, problem_.space) && !problem_.cautious && problem_.fetched_rows == 0 &&
           problem_.k <= LongestRun() && problem_.n > SiftingSample() &&
           problem_.space.d <= kMaxScreenedCoordinates;
  }

  // Measures a sample, and then sifts ever more points by the k-th sum so far.
  Plan Sifting() const {
    const int64_t k = problem_.k;
    Plan plan{.sifts = true, .guesses = false};
    const int64_t sample = SiftingSample();
    plan.rounds = {
        {.end = sample, .keep = k, .rank = k, .candidates = static_cast<double>(sample)}};
    const int64_t capacity = std::llround(2 * SafeCount(k) * kSiftingGrowth) + kRoomForTies;
    for (int64_t begin = sample, end = 0; begin < problem_.n; begin = end) {
      end = std::min(begin * kSiftingGrowth, problem_.n);
      plan.rounds.push_back(
          {.begin = begin,
           .end = end,
           .keep = k,
           .rank = k,
           .capacity = std::min(capacity, end - begin),
           .candidates = static_cast<double>(k * (end - begin)) / static_cast<double>(begin)});
    }
    const size_t per_query = capacity * BytesPerListed(false) + sizeof(Progress);
    const auto fitting = static_cast<int64_t>(ScratchBytes(facts_) / per_query);
    // A round's candidates are measured in one launch, which should take no more than a tile.
    const double measuring = static_cast<double>(std::max(sample, k * kSiftingGrowth)) *
                             costs_.CandidateSeconds(costs_.each().cached_byte);
    const int64_t in_tile =
        std::max<int64_t>(std::llround(kTileSeconds / measuring), kSiftedQueries);
    plan.pass = PassSize(problem_.m, std::min(fitting, in_tile));
    return WithTimes(std::move(plan), 1);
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
    const int64_t fitting = ScratchBytes(facts_) / (ScratchPerQuery(round) + 1);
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
};

}  // namespace

Plan PlanScan(const DeviceFacts& facts, const Problem& problem) {
  return ScanPlanner(facts, problem).Scan();
}

}  // namespace clserve::knn
