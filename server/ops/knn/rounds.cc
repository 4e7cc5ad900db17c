#include "server/ops/knn/rounds.h"

#include <cmath>

#include "server/ops/knn/filter.h"
#include "server/ops/knn/launch.h"

namespace clserve::knn {
namespace {

constexpr int64_t kFewestFilteredPoints = 512;
constexpr int64_t kFewestQueriesToBuild = 8;
constexpr int kMaxFilteredRounds = 10;
// Lists far longer than needed cost nothing until they are used, and let tight clusters, in which
// the filter cannot tell points apart, be measured without a scan.
constexpr int64_t kRoomyCapacity = 32768;
constexpr int64_t kMaxParts = 4096;

// Seconds for one of each thing, on the whole device.
struct Costs {
  double launch;
  // In the filter: a pair of a query and a point, and one coordinate of it.
  double pair;
  double pair_coordinate;
  // Read from memory in order, and by the selection.
  double byte;
  double measured_byte;
  // In the selection: starting a part, and taking a candidate.
  double part;
  double candidate;
  // How many parts the device works on at once.
  double parallel_parts;
  double encoded_coordinate;
};

// Measured on an H100 and on Zen 3 cores. Other devices are scaled by their compute units.
Costs CostsOf(const DeviceFacts& facts) {
  const double units = facts.compute_units;
  if (facts.is_cpu) {
    return {20e-6,          0.2e-9 / units,  0.025e-9 / units,
            0.1e-9 / units, 0.15e-9 / units, 100e-9 / units,
            30e-9 / units,  units,           2e-9 / units};
  }
  const double share = 132 / units;
  const bool tensor_cores = facts.tensor_cores == TensorCores::kNative;
  return {6e-6,
          0.06e-12 * share,
          (tensor_cores ? 4e-15 : 60e-15) * share,
          0.36e-12 * share,
          0.4e-12 * share,
          3e-9 * share,
          0.05e-9 * share,
          units,
          5e-12 * share};
}

// The most that one part can keep: in local memory on a GPU, and by insertion on a CPU.
int64_t LongestRun(const DeviceFacts& facts) {
  if (!HasGpuShape(facts)) return 256;
  return facts.local_bytes >= 40 * kKiB ? 1024 : 512;
}

// How many of the k nearest of all points a random `fraction` of them holds, at most, for all but a
// few queries in a million. The sum at this rank in the sample then bounds the k nearest.
int64_t SafeRank(int64_t k, double fraction) {
  const double mean = static_cast<double>(k) * fraction;
  return std::min(k, static_cast<int64_t>(std::ceil(mean + 4.5 * std::sqrt(mean) + 3)));
}

size_t ScratchPerQuery(const Space& space, const Round& round) {
  return round.capacity * sizeof(uint32_t) +
         2 * round.run_places() * (space.real_bytes() + sizeof(uint32_t));
}

double SelectSeconds(const Costs& costs, const Space& space, const Round& round, double queries,
                     double candidates) {
  const auto parts = static_cast<double>(round.parts);
  const double levels = std::ceil(std::log2(parts));
  const double each =
      costs.candidate + costs.measured_byte * static_cast<double>(space.row_bytes());
  const double merging = levels * static_cast<double>(round.run_places()) * costs.candidate / 4;
  const double idle = std::max(1.0, costs.parallel_parts / (queries * parts));
  return costs.launch * (1 + levels) +
         queries * (parts * costs.part + candidates * each * idle + merging);
}

double FilterSeconds(const Costs& costs, const FilterFormat& format, const Round& round,
                     int64_t queries) {
  const double coordinates = static_cast<double>(format.steps) * (format.halves ? 16 : 1);
  const double computing = static_cast<double>(RoundUp(queries, format.query_group)) *
                           (costs.pair + coordinates * costs.pair_coordinate);
  const double reading = static_cast<double>(format.row_bytes) * costs.byte;
  return costs.launch + static_cast<double>(round.end - round.begin) * std::max(computing, reading);
}

// Equal passes of at most `most` queries.
int64_t PassSize(int64_t queries, int64_t most) {
  return CeilDiv(queries, CeilDiv(queries, std::max<int64_t>(most, 1)));
}

void AddUpSeconds(int64_t queries, Plan& plan) {
  for (const Round& round : plan.rounds)
    plan.seconds += round.filter_seconds + round.select_seconds;
  plan.seconds *= static_cast<double>(CeilDiv(queries, plan.pass));
}

// How many positions `round` looks at for each that `previous` saw.
double GrowthOf(const Round& round, const Round& previous) {
  return static_cast<double>(round.end - round.begin) / static_cast<double>(previous.end);
}

// Rounds that grow by equal factors from `sample` points to all, with the shortest safe lists.
std::vector<Round> GrowingRounds(const Problem& problem, int64_t sample, int count, int64_t run) {
  const auto n = static_cast<double>(problem.n);
  // A k that fits one run is carried from round to round. A larger one is found only by the last,
  // and the others just tighten the bound.
  const bool carries = problem.k <= run;
  std::vector<Round> rounds;
  for (int index = 0; index <= count; ++index) {
    const double ideal = n * std::pow(static_cast<double>(sample) / n, 1 - 1.0 * index / count);
    Round round;
    round.end = std::min(RoundUp<int64_t>(std::llround(ideal), kFilterTile), problem.n);
    round.rank = SafeRank(problem.k, static_cast<double>(round.end) / n);
    round.keep = carries ? problem.k : round.rank;
    round.part_length = round.end;
    if (index > 0) {
      const Round& previous = rounds.back();
      if (round.end == previous.end) continue;
      if (carries) round.begin = previous.end;
      const auto rank = static_cast<double>(previous.rank);
      const double most = 1.5 * (rank + 6 * std::sqrt(rank) + 10) * GrowthOf(round, previous);
      round.capacity = std::min(static_cast<int64_t>(most) + (round.keep > run ? 2 * run : 64),
                                round.end - round.begin);
      round.part_length = round.keep > run ? run : round.capacity;
      round.parts = CeilDiv(round.capacity, round.part_length);
    }
    rounds.push_back(round);
  }
  return rounds;
}

Plan PlanWithRounds(const DeviceFacts& facts, const Problem& problem, int count) {
  const Space& space = problem.space;
  const FilterFormat format = FilterFormat::For(facts, space);
  const Costs costs = CostsOf(facts);
  const bool gpu = HasGpuShape(facts);
  const bool few = gpu && problem.m <= facts.compute_units;
  Plan plan{.rounds = GrowingRounds(problem, few ? 256 : kFilterTile, count, LongestRun(facts))};

  const size_t fixed = format.row_bytes + kProgressBytes;
  size_t scratch = 0;
  for (const Round& round : plan.rounds) scratch = std::max(scratch, ScratchPerQuery(space, round));
  // The encoded queries of a pass stay in the last-level cache.
  const int64_t cached = std::clamp<int64_t>((gpu ? 8 * kMiB : kMiB) / format.row_bytes, 256,
                                             facts.is_cpu ? 1024 : 16384);
  const int64_t fitting = ScratchBytes(facts) / (fixed + scratch);
  plan.pass = PassSize(problem.m, std::min(cached, fitting));
  if (const int64_t whole = RoundUp(plan.pass, format.query_group); whole <= fitting) {
    plan.pass = std::min(whole, problem.m);
  }
  const size_t spare =
      ScratchBytes(facts) / plan.pass - std::min(ScratchBytes(facts) / plan.pass, fixed + scratch);
  const int64_t roomy = std::min<int64_t>(
      {kRoomyCapacity, problem.n / 8, static_cast<int64_t>(spare / sizeof(uint32_t))});

  for (size_t index = 0; index < plan.rounds.size(); ++index) {
    Round& round = plan.rounds[index];
    auto candidates = static_cast<double>(round.end);
    if (index > 0) {
      const Round& previous = plan.rounds[index - 1];
      candidates = static_cast<double>(previous.rank) * GrowthOf(round, previous);
      round.filter_seconds = FilterSeconds(costs, format, round, plan.pass);
      if (round.parts == 1) round.part_length = round.capacity = std::max(round.capacity, roomy);
    }
    round.select_seconds = SelectSeconds(costs, space, round, plan.pass, candidates);
  }
  AddUpSeconds(problem.m, plan);
  return plan;
}

}  // namespace

int64_t Round::run_places() const {
  int64_t most = 0;
  for (int64_t runs = parts, length = kept(); runs > 1; runs = CeilDiv(runs, 2)) {
    most = std::max(most, runs * length);
    length = std::min(2 * length, keep);
  }
  return most;
}

bool FilterPays(const Problem& problem, bool built) {
  return problem.n >= kFewestFilteredPoints && problem.k <= problem.n / 4 &&
         problem.space.d <= kMaxFilteredCoordinates &&
         (built || problem.m >= kFewestQueriesToBuild);
}

double FilterBuildSeconds(const DeviceFacts& facts, const Space& space, int64_t n) {
  const Costs costs = CostsOf(facts);
  const double coordinates = static_cast<double>(n) * static_cast<double>(space.d + 16);
  return 20 * costs.launch + coordinates * costs.encoded_coordinate;
}

Plan PlanFiltered(const DeviceFacts& facts, const Problem& problem) {
  // More rounds cost launches, and fewer cost candidates.
  Plan best = PlanWithRounds(facts, problem, 1);
  for (int count = 2; count <= kMaxFilteredRounds; ++count) {
    Plan plan = PlanWithRounds(facts, problem, count);
    if (plan.seconds >= best.seconds) break;
    best = std::move(plan);
  }
  return best;
}

Plan PlanScan(const DeviceFacts& facts, const Problem& problem) {
  const Costs costs = CostsOf(facts);
  const int64_t run = LongestRun(facts);
  const auto n = static_cast<double>(problem.n);
  Round round{.end = problem.n, .keep = problem.k, .part_length = problem.n};
  const double lone = SelectSeconds(costs, problem.space, round, 1e6, n) / 1e6;
  const int64_t timely = PassSize(problem.m, static_cast<int64_t>(kTileSeconds / lone));

  // Enough parts to fill the device, if they can be long enough to be worth merging.
  const int64_t wanted = std::min(CeilDiv<int64_t>(8 * facts.compute_units, timely), kMaxParts);
  round.part_length = problem.k > run ? run : std::max(CeilDiv(problem.n, wanted), 4 * run);
  round.parts = CeilDiv(problem.n, round.part_length);

  const int64_t fitting = ScratchBytes(facts) / (ScratchPerQuery(problem.space, round) + 1);
  Plan plan{.pass = PassSize(problem.m, std::min(timely, fitting))};
  round.select_seconds = SelectSeconds(costs, problem.space, round, plan.pass, n);
  plan.rounds = {round};
  AddUpSeconds(problem.m, plan);
  return plan;
}

}  // namespace clserve::knn
