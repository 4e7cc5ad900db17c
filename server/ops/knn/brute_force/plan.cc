#include "server/ops/knn/brute_force/plan.h"

#include "common/arithmetic.h"
#include "server/ops/knn/brute_force/planner.h"

namespace clserve::knn {

int64_t Round::run_places() const {
  int64_t most = 0;
  for (int64_t runs = parts, length = run_length; runs > 1; runs = CeilDiv(runs, 2)) {
    most = std::max(most, runs * length);
    if (!merges) break;
    length = std::min(2 * length, keep);
  }
  return most;
}

int64_t SafeRank(int64_t k, double fraction) {
  const double mean = static_cast<double>(k) * fraction;
  return std::min(k, static_cast<int64_t>(std::ceil(mean + 4.5 * std::sqrt(mean) + 3)));
}

bool HasScreen(const DeviceFacts& facts, const Space& space) {
  const ScreenProof proof = space.rule().screen;
  // Without tensor cores, a product of bits would cost as much as their distance.
  return proof == kProofOfBits ? facts.tensor_cores != TensorCores::kNone : proof != kNoProof;
}

bool CanScreen(const DeviceFacts& facts, const Problem& problem) {
  if (!HasScreen(facts, problem.space)) return false;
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
  if (screens.empty() || !CanScreen(facts, problem)) return PlanScan(facts, problem);
  Plan best;
  for (const ScreenOption& screen : screens) {
    Plan plan = PlanBestRounds(facts, problem, screen);
    if (std::optional<Plan> single = PlanSingleSweep(facts, problem, screen);
        single && single->seconds < plan.seconds) {
      plan = *std::move(single);
    }
    if (!screen.built) {
      plan.seconds += ScreenBuildSeconds(facts, problem.space, problem.n, screen.format);
    }
    if (planner.FitsScratch(plan) && (!best.format || plan.seconds < best.seconds)) {
      best = std::move(plan);
    }
  }
  if (!best.format) return PlanScan(facts, problem);
  if (!may_scan) return best;
  // The inflation was measured on earlier queries, and only another search through the screen can
  // correct it. So a scan must beat the screen even without the time that inflation wastes. That
  // does not go for rows that must be fetched, where finding out would be too slow.
  const double uncertain_seconds =
      problem.fetched_rows > 0 ? 0 : std::max(best.wasted_seconds, 0.0);
  Plan scan = PlanScan(facts, problem);
  return std::move(scan.seconds < best.seconds - uncertain_seconds ? scan : best);
}

double InflationOf(const Plan& plan, int64_t queries, const Tally& tally) {
  double exact = 0;
  for (const Round& round : plan.rounds) {
    if (round.passes_threshold()) exact += round.candidates;
  }
  const double candidates =
      static_cast<double>(tally.candidates) +
      2.0 * tally.unfinished * static_cast<double>(plan.rounds.back().capacity);
  return candidates / (exact * static_cast<double>(queries));
}

}  // namespace clserve::knn
