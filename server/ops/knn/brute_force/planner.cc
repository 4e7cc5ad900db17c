#include "server/ops/knn/brute_force/planner.h"

#include <cmath>

#include "kernels/knn/brute_force/screen/progress.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/primitives/grids.h"

namespace clserve::knn {
namespace {

// Candidates are not cut into parts of fewer than this many.
constexpr int64_t kShortestPart = 64;

}  // namespace

int64_t PassSize(int64_t queries, int64_t most) {
  return CeilDiv(queries, CeilDiv(queries, std::max<int64_t>(most, 1)));
}

int64_t CachedQueries(const DeviceFacts& facts, const ScreenFormat& format) {
  return facts.is_cpu ? std::clamp<int64_t>(kMiB / format.row_bytes, 256, 1024)
                      : std::clamp<int64_t>(8 * kMiB / format.row_bytes, 256, 16384);
}

size_t PassBytes(const Problem& problem, const ScreenFormat& format) {
  const size_t short_row = format.shortened ? format.width * problem.space.real_bytes() : 0;
  return format.row_bytes + sizeof(Progress) + short_row;
}

int64_t ScreenedPassSize(const DeviceFacts& facts, const Problem& problem,
                         const ScreenFormat& format, size_t query_bytes, int64_t most) {
  const int64_t fitting = ScratchBytes(facts) / query_bytes;
  const int64_t pass = PassSize(problem.m, std::min(most, fitting));
  // A group of queries takes as long to screen whether it is full or not.
  const int64_t whole = RoundUp(pass, format.query_group);
  return whole <= fitting ? std::min(whole, problem.m) : pass;
}

double SafeCount(int64_t rank) {
  const auto mean = static_cast<double>(rank);
  return mean + 6 * std::sqrt(mean) + 10;
}

Round InParts(Round round, int64_t parts) {
  round.parts = parts;
  round.run_length = std::min(round.keep, CeilDiv(round.end, parts));
  return round;
}

bool Planner::FitsScratch(const Plan& plan) const {
  return std::ranges::all_of(plan.rounds, [&](const Round& round) { return FitsScratch(round); });
}

bool Planner::FitsScratch(const Round& round) const {
  return ScratchPerQuery(round) <= ScratchBytes(facts_);
}

size_t Planner::ScratchPerQuery(const Round& round) const {
  return round.capacity * BytesPerListed(round.picks) +
         2 * round.run_places() * problem_.space.neighbour_bytes();
}

int64_t Planner::LongestRun() const {
  if (!HasGpuShape(facts_)) return 2048;
  return facts_.local_bytes >= 44 * kKiB ? 1024 : 512;
}

// A batch and its best must stay in the L2 cache.
bool Planner::CanBatch(int64_t keep) const {
  const size_t bytes =
      (problem_.space.d + 2 * keep) * kBatchBytes + kBatchPoints * problem_.space.row_bytes();
  return facts_.is_cpu && !HasGpuShape(facts_) && !problem_.residuals &&
         bytes <= std::min(kCpuPartBytes, facts_.local_bytes);
}

void Planner::ChooseParts(Round& round, int64_t queries, double inflation) const {
  if (round.keep > LongestRun()) {
    const int64_t most = round.capacity > 0 ? round.capacity : round.end;
    round.merges = true;
    // A single part would keep all of `keep` in local memory, however few its candidates.
    round.parts = std::max<int64_t>(CeilDiv(most, LongestRun()), 2);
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

Plan Planner::WithTimes(Plan plan, double inflation) const {
  const auto passes = static_cast<double>(CeilDiv(problem_.m, plan.pass));
  for (Round& round : plan.rounds) {
    round.measured = MeasuredIn(round, inflation);
    round.select_seconds = costs_.SelectSeconds(round, plan.pass, inflation);
    if (round.capacity > 0) {
      if (plan.sifts) {
        round.screen_seconds = costs_.SiftSeconds(round, plan.pass);
      } else if (round.begin < round.end) {
        round.screen_seconds = costs_.ScreenSeconds(*plan.format, round, plan.pass);
      }
      plan.wasted_seconds +=
          passes * (round.select_seconds - costs_.SelectSeconds(round, plan.pass, 1));
    }
    plan.seconds += passes * (round.screen_seconds + round.select_seconds);
  }
  // Encoding the queries, and reading the tally.
  const double encodings = plan.rounds.front().is_single ? 0 : passes;
  if (plan.format) plan.seconds += (encodings + 0.5) * costs_.each().launch;
  if (plan.format && plan.format->shortened) {
    plan.seconds += passes * costs_.ShorteningSeconds(*plan.format, plan.pass);
  }
  return plan;
}

}  // namespace clserve::knn
