#include "server/ops/knn/brute_force/pool.h"

#include <bit>
#include <cmath>

#include "kernels/knn/brute_force/pool.h"
#include "server/ops/knn/brute_force/fetch.h"
#include "server/ops/knn/brute_force/planner.h"
#include "server/ops/knn/brute_force/run_rounds.h"
#include "server/ops/knn/memory_budget.h"

namespace clserve::knn {
namespace {

constexpr int64_t kLargestPool = 2048;
// Some queries have this many times the mean inflation, such as those with a clamped coordinate.
// Room for them costs less than reading every screen again.
constexpr double kSpreadOfInflation = 2.5;
// One work-group keeps this many neighbours on any device.
constexpr int64_t kMostPooledNeighbours = 512;
// A list has room for the pool, and for three times as many new points.
constexpr int64_t kPoolsInList = 4;
// A few queries get longer lists, up to this many entries in all, since those save them rounds.
constexpr int64_t kEntriesOfFewLists = 1 << 20;

int64_t PoolSizeFor(int64_t k, double inflation) {
  const int64_t ample = std::llround(kSpreadOfInflation * inflation * SafeCount(k));
  return std::clamp(ample, kScreenBlock, kLargestPool);
}

// Rounds that fill pools of `size` from a screen. Each is as long as the lists safely allow.
Plan PlanPooling(const DeviceFacts& facts, const Problem& problem, const ScreenFormat& format,
                 int64_t size) {
  const int64_t longest =
      std::clamp(kEntriesOfFewLists / problem.m, kPoolsInList * size, kPoolsInList * kLargestPool);
  const int64_t capacity = std::min(longest, size + RoundUp(problem.n, kScreenBlock));
  const size_t per_query = capacity * BytesPerListed(/*defers=*/true) + PassBytes(problem, format);
  Plan plan{.pass =
                ScreenedPassSize(facts, problem, format, per_query, CachedQueries(facts, format))};
  const RoundCosts costs(facts, problem);
  // In the first round every point may pass.
  auto safe_end = static_cast<double>(std::max(capacity / 8, kScreenBlock));
  for (int64_t begin = 0; begin < problem.n; begin = plan.rounds.back().end) {
    const auto power_of_two =
        static_cast<int64_t>(std::bit_floor<uint64_t>(std::llround(safe_end)));
    const bool is_last = safe_end >= static_cast<double>(problem.n) || problem.n <= capacity - size;
    const int64_t end = is_last ? problem.n : format.RoundEndFrom(power_of_two);
    const double fraction = static_cast<double>(end) / static_cast<double>(problem.n);
    Round round{.begin = begin, .end = end, .rank = SafeRank(size, fraction), .capacity = capacity};
    round.screen_seconds = costs.ScreenSeconds(format, round, plan.pass);
    plan.rounds.push_back(round);
    safe_end = static_cast<double>(end) *
               (1 + static_cast<double>(capacity - size) / SafeCount(round.rank));
  }
  return plan;
}

}  // namespace

bool Pools::Suit(const DeviceFacts& facts, const StoredRows& rows, int64_t queries, int64_t k,
                 double inflation) {
  const int64_t size = PoolSizeFor(k, inflation);
  const HostCosts host = HostCostsOf(facts);
  const double fetching =
      static_cast<double>(queries * k) * inflation * host.fetched_row.Of(rows.given_row_bytes());
  const auto bytes = static_cast<double>(rows.count * rows.given_row_bytes());
  return k <= kMostPooledNeighbours && inflation * SafeCount(k) <= kLargestPool &&
         size <= std::min(MostFetchedRows(facts, rows), rows.count / 4) &&
         queries * (size * sizeof(PoolEntry) + sizeof(PoolState)) <= ScratchBytes(facts) &&
         fetching < bytes * host.streamed_byte;
}

Pools::Pools(CommandQueue& queue, const SearchTask& task, double inflation)
    : queue_(queue),
      task_(task),
      inflation_(inflation),
      size_(PoolSizeFor(task.k, inflation)),
      tiles_(queue) {}

Program Pools::MakeProgram() const {
  return task_.queries.space.MakeProgramOfAnyMetric("knn/brute_force/pool.cl");
}

Grid Pools::GridFor(int64_t queries) const {
  const DeviceFacts& facts = queue_.facts();
  const size_t size = !HasGpuShape(facts) ? 1 : queries > 8 * facts.compute_units ? 64 : 256;
  return {static_cast<size_t>(queries), size};
}

absl::StatusOr<Pools> Pools::Start(CommandQueue& queue, const SearchTask& task, double inflation) {
  Pools pools(queue, task, inflation);
  const int64_t queries = task.queries.count;
  ASSIGN_OR_RETURN(pools.states_, queue.Allocate(queries * sizeof(PoolState)));
  ASSIGN_OR_RETURN(pools.entries_, queue.Allocate(queries * pools.size_ * sizeof(PoolEntry)));
  RETURN_IF_ERROR(queue.Launch(pools.MakeProgram(), "StartPools",
                               ElementGrid(queue.facts(), queries), static_cast<uint32_t>(queries),
                               task.limit, task.limits, pools.states_));
  return pools;
}

absl::Status Pools::Add(const Screen& screen, int64_t first, int64_t count,
                        const Eligible* eligible) {
  ASSIGN_OR_RETURN(const Screen swept,
                   eligible != nullptr ? screen.Hiding(queue_, eligible, nullptr, 0) : screen);
  const Problem problem{task_.queries.space, count, task_.queries.count, task_.k};
  const Plan plan = PlanPooling(queue_.facts(), problem, screen.format(), size_);
  const int64_t capacity = plan.rounds.front().capacity;
  ASSIGN_OR_RETURN(Pass pass, screen.AllocatePass(queue_, plan.pass, capacity));
  ASSIGN_OR_RETURN(pass.scores, queue_.Allocate(pass.lists.size()));
  for (; pass.first < problem.m; pass.first += plan.pass) {
    pass.count = std::min(plan.pass, problem.m - pass.first);
    RETURN_IF_ERROR(screen.EncodeQueries(queue_, task_, pass));
    RETURN_IF_ERROR(queue_.Launch(MakeProgram(), "OpenLists",
                                  ElementGrid(queue_.facts(), pass.count), screen.tolerance(),
                                  static_cast<uint32_t>(pass.count),
                                  static_cast<uint32_t>(pass.first), states_, pass.progress));
    for (const Round& round : plan.rounds) {
      RETURN_IF_ERROR(tiles_.Sweep(swept, pass, round));
      const Admission admission{.tolerance = screen.tolerance(),
                                .first_query = static_cast<uint32_t>(pass.first),
                                .first_row = static_cast<uint32_t>(first),
                                .point_count = static_cast<uint32_t>(count),
                                .capacity = static_cast<uint32_t>(capacity),
                                .size = static_cast<uint32_t>(size_),
                                .rank = static_cast<uint32_t>(round.rank)};
      RETURN_IF_ERROR(queue_.Launch(MakeProgram(), "Admit", GridFor(pass.count), admission, states_,
                                    entries_, pass.progress, pass.lists, pass.scores,
                                    eligible != nullptr ? eligible->bits : Buffer()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Pools::Outcome> Pools::Measure(const Points& points, const Ranking& earlier) {
  const int64_t queries = task_.queries.count;
  const auto k = static_cast<double>(task_.k);
  // The share of the neighbours that are likely to be among these points.
  const double share =
      static_cast<double>(points.count()) / static_cast<double>(points.count() + earlier.points);
  // How many rows the first list has. The higher the inflation, the less the floors say about which
  // rows are nearest, so the more are needed.
  const int64_t picked = std::llround(k * (inflation_ + 3.5 * share) / 4) + 2;
  SearchTask task = task_;
  if (earlier.values) {
    ASSIGN_OR_RETURN(task.limits, queue_.Allocate(earlier.limits.size()));
    RETURN_IF_ERROR(queue_.Copy(earlier.limits, 0, task.limits, 0, task.limits.size()));
  }
  const auto fill = [&](const Pass& pass, bool is_first) {
    if (!is_first && earlier.values) {
      RETURN_IF_ERROR(queue_.Launch(MakeProgram(), "LowerLimits",
                                    ElementGrid(queue_.facts(), queries),
                                    static_cast<uint32_t>(queries), static_cast<uint32_t>(task.k),
                                    earlier.values, task.sums, task.limits, pass.progress));
    }
    return queue_.Launch(MakeProgram(), "ListPooled", GridFor(queries),
                         static_cast<uint32_t>(size_), static_cast<uint32_t>(is_first ? picked : 0),
                         static_cast<uint32_t>(points.count()), states_, entries_, pass.progress,
                         pass.lists);
  };
  ASSIGN_OR_RETURN(const UnfinishedQueries leftovers,
                   MeasureTwoLists(queue_, points, task, size_, fill));
  ASSIGN_OR_RETURN(const std::vector<Tally> tallies, queue_.Fetch<Tally>(leftovers.tally, 1));
  // An unfinished query counts as two full pools, for the cost of searching it again.
  const double later = static_cast<double>(tallies[0].candidates) +
                       static_cast<double>(2 * size_ * tallies[0].unfinished);
  return Outcome{leftovers.which, tallies[0].unfinished,
                 (static_cast<double>(picked) + later / static_cast<double>(queries)) / k};
}

}  // namespace clserve::knn
