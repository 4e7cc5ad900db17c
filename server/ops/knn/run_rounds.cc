#include "server/ops/knn/run_rounds.h"

#include <cmath>

#include "common/arithmetic.h"

namespace clserve::knn {
namespace {

// Ends a tile of the lane whenever enough work has been queued.
class Pacer {
 public:
  explicit Pacer(Lane& lane) : lane_(lane) {}

  // Called before work of about `seconds` is queued.
  absl::Status Admit(double seconds) {
    const bool tile_is_full = seconds_ > 0 && seconds_ + seconds > kTileSeconds;
    seconds_ = tile_is_full ? seconds : seconds_ + seconds;
    return tile_is_full ? lane_.EndTile() : absl::OkStatus();
  }

 private:
  Lane& lane_;
  double seconds_ = 0;
};

absl::Status SweepRound(Lane& lane, const Filter& filter, const Round& round, const Pass& pass,
                        Pacer& pacer) {
  const double launches = std::ceil(round.filter_seconds / kTileSeconds);
  const int64_t length =
      RoundUp(CeilDiv(round.end - round.begin, static_cast<int64_t>(launches)), kFilterTile);
  for (int64_t begin = round.begin; begin < round.end; begin += length) {
    RETURN_IF_ERROR(pacer.Admit(round.filter_seconds / launches));
    const int64_t end = std::min(begin + length, round.end);
    RETURN_IF_ERROR(filter.Sweep(lane, pass, begin, end, round.capacity));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunScan(Lane& lane, const Rows& points, const SearchTask& task) {
  const int64_t queries = task.queries.count;
  const Plan plan = PlanScan(lane.facts(), {points.space, points.count, queries, task.k});
  ASSIGN_OR_RETURN(const Selector selector, Selector::Create(lane, points, task, plan));
  Pacer pacer(lane);
  for (Pass pass; pass.first < queries; pass.first += plan.pass) {
    pass.count = std::min(plan.pass, queries - pass.first);
    RETURN_IF_ERROR(pacer.Admit(plan.rounds[0].select_seconds));
    RETURN_IF_ERROR(selector.Select(lane, plan.rounds[0], pass));
  }
  return absl::OkStatus();
}

absl::StatusOr<Leftovers> RunFiltered(Lane& lane, const Rows& points, const Filter& filter,
                                      const SearchTask& task, const Plan& plan) {
  const int64_t queries = task.queries.count;
  Leftovers leftovers;
  ASSIGN_OR_RETURN(leftovers.which, lane.Allocate(queries * sizeof(uint32_t)));
  ASSIGN_OR_RETURN(leftovers.tally, lane.Allocate(sizeof(Tally)));
  ASSIGN_OR_RETURN(const Selector selector,
                   Selector::Create(lane, points, task, plan, filter.tolerance(), leftovers));
  int64_t capacity = 0;
  for (const Round& round : plan.rounds) capacity = std::max(capacity, round.capacity);
  Pass pass;
  ASSIGN_OR_RETURN(pass.encoded, filter.AllocateQueries(lane, plan.pass));
  ASSIGN_OR_RETURN(pass.progress, lane.Allocate(plan.pass * kProgressBytes));
  ASSIGN_OR_RETURN(pass.lists, lane.Allocate(plan.pass * capacity * sizeof(uint32_t)));

  Pacer pacer(lane);
  for (; pass.first < queries; pass.first += plan.pass) {
    pass.count = std::min(plan.pass, queries - pass.first);
    RETURN_IF_ERROR(filter.EncodeQueries(lane, task.queries, pass));
    for (const Round& round : plan.rounds) {
      if (round.capacity > 0) RETURN_IF_ERROR(SweepRound(lane, filter, round, pass, pacer));
      RETURN_IF_ERROR(pacer.Admit(round.select_seconds));
      RETURN_IF_ERROR(selector.Select(lane, round, pass));
    }
  }
  return leftovers;
}

}  // namespace clserve::knn
