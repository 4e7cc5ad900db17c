#include "server/ops/knn/brute_force/run_rounds.h"

#include <array>
#include <bit>
#include <cmath>

#include "server/ops/knn/brute_force/fetch.h"
#include "server/ops/knn/brute_force/round_costs.h"
#include "server/ops/knn/brute_force/sift.h"
#include "server/ops/knn/brute_force/tiles.h"

namespace clserve::knn {
namespace {

// One call of RunRounds.
class RoundRunner {
 public:
  RoundRunner(CommandQueue& queue, const Points& points, const Screen* screen,
              const SearchTask& task)
      : queue_(queue), points_(points), screen_(screen), task_(task) {}

  absl::StatusOr<UnfinishedQueries> Run(const Plan& plan) {
    RETURN_IF_ERROR(Allocate(plan));
    sweeps_once_ = plan.rounds.front().is_single;
    if (screen_ != nullptr) tolerance_ = screen_->tolerance();
    if (!plan.guesses) tolerance_.first_bound = std::numeric_limits<double>::infinity();
    for (; pass_.first < task_.queries.count; pass_.first += plan.pass) {
      pass_.count = std::min(plan.pass, task_.queries.count - pass_.first);
      RETURN_IF_ERROR(sweeps_once_ ? SweepOnce(plan) : GoThroughRounds(plan));
    }
    return unfinished_;
  }

  absl::StatusOr<UnfinishedQueries> MeasureTwoLists(int64_t capacity, FillLists fill) {
    const Round round{
        .end = points_.count(), .keep = task_.k, .rank = task_.k, .capacity = capacity};
    Plan plan{.rounds = {round, round}};
    plan.rounds.back().begin = round.end;
    tolerance_.first_bound = std::numeric_limits<double>::infinity();
    ASSIGN_OR_RETURN(pass_, AllocateLists(queue_, task_.queries.count, capacity));
    pass_.count = task_.queries.count;
    RETURN_IF_ERROR(AllocateUnfinished());
    for (const Round& listed : plan.rounds) {
      RETURN_IF_ERROR(fill(pass_, listed.begin == 0));
      RETURN_IF_ERROR(Select(plan, listed));
    }
    return unfinished_;
  }

 private:
  absl::Status AllocateUnfinished() {
    ASSIGN_OR_RETURN(unfinished_.which, queue_.Allocate(task_.queries.count * sizeof(uint32_t)));
    ASSIGN_OR_RETURN(unfinished_.tally, queue_.Allocate(sizeof(Tally)));
    return absl::OkStatus();
  }

  absl::Status Allocate(const Plan& plan) {
    int64_t capacity = 0;
    std::array<int64_t, 2> places = {};
    for (const Round& round : plan.rounds) {
      capacity = std::max(capacity, round.capacity);
      places[round.merges] = std::max(places[round.merges], plan.pass * round.run_places());
    }
    places[0] = std::max(places[0], places[1]);
    for (const int i : {0, 1}) {
      if (places[i] == 0) break;
      ASSIGN_OR_RETURN(runs_[i], queue_.Allocate(places[i] * points_.space().neighbour_bytes()));
    }
    if (screen_ == nullptr && !plan.sifts) return absl::OkStatus();
    RETURN_IF_ERROR(AllocateUnfinished());
    ASSIGN_OR_RETURN(pass_, plan.sifts ? AllocateLists(queue_, plan.pass, capacity)
                                       : screen_->AllocatePass(queue_, plan.pass, capacity));
    if (plan.defers) {
      ASSIGN_OR_RETURN(pass_.scores, queue_.Allocate(plan.pass * capacity * sizeof(uint32_t)));
    }
    return absl::OkStatus();
  }

  absl::Status GoThroughRounds(const Plan& plan) {
    if (screen_ != nullptr) RETURN_IF_ERROR(screen_->EncodeQueries(queue_, task_, pass_));
    for (const Round& round : plan.rounds) {
      if (round.capacity > 0 && round.begin < round.end) {
        RETURN_IF_ERROR(plan.sifts ? SiftRound(round) : tiles_.Sweep(*screen_, pass_, round));
      }
      if (round.picks) RETURN_IF_ERROR(Pick(round));
      RETURN_IF_ERROR(Select(plan, round));
    }
    return absl::OkStatus();
  }

  absl::Status SiftRound(const Round& round) {
    return tiles_.Sweep(round, [&](int64_t begin, int64_t end) {
      return Sift(queue_, points_.on_device().value(), task_, pass_, begin, end, round.capacity);
    });
  }

  absl::Status SweepOnce(const Plan& plan) {
    const Round& round = plan.rounds.front();
    RETURN_IF_ERROR(tiles_.MakeRoomFor(round.screen_seconds));
    RETURN_IF_ERROR(
        screen_->SweepOnce(queue_, task_, pass_, round.end, round.capacity, unfinished_.tally));
    return Select(plan, round);
  }

  absl::Status Pick(const Round& round) {
    const auto launch = [&](const char* kernel, size_t group_size, const auto&... rest) {
      return queue_.Launch(Program("knn/brute_force/pick.cl"), kernel,
                           {static_cast<size_t>(pass_.count), group_size}, pass_.progress,
                           pass_.lists, pass_.scores, static_cast<uint32_t>(round.capacity),
                           tolerance_.integers, rest...);
    };
    if (round.measures_remaining()) {
      return launch("PickRemaining", HasGpuShape(queue_.facts()) ? 128 : 1);
    }
    // With several shares for each point that is wanted, two of those seldom fall in the same one.
    const size_t shares = round.picked <= 12 ? 32 : round.picked <= 24 ? 64 : 128;
    return launch("PickBest", shares, static_cast<uint32_t>(round.picked),
                  LocalBytes{shares * sizeof(int32_t)});
  }

  // Ends `round` for the queries of the pass, and sets their thresholds for the next.
  absl::Status Select(const Plan& plan, const Round& round) {
    RETURN_IF_ERROR(tiles_.MakeRoomFor(round.select_seconds));
    RoundArguments arguments{.tolerance = tolerance_,
                             .limit = task_.limit,
                             .offset = static_cast<uint64_t>(pass_.first * task_.k),
                             .first_query = static_cast<uint32_t>(pass_.first),
                             .queries = static_cast<uint32_t>(pass_.count),
                             .point_count = static_cast<uint32_t>(points_.count()),
                             .d = static_cast<uint32_t>(points_.space().d),
                             .capacity = static_cast<uint32_t>(round.capacity),
                             .end = static_cast<uint32_t>(round.end),
                             .keep = static_cast<uint32_t>(round.keep),
                             .parts = static_cast<uint32_t>(round.parts),
                             .run_length = static_cast<uint32_t>(round.run_length),
                             .combines = 0,
                             .resumes = round.begin > 0,
                             .rank = static_cast<uint32_t>(round.rank),
                             .is_first = &round == &plan.rounds.front() && !sweeps_once_,
                             .is_last = &round == &plan.rounds.back()};
    std::optional<Rows> measured = points_.on_device();
    if (measured) {
      RETURN_IF_ERROR(Measure(round, arguments, *measured));
    } else {
      RETURN_IF_ERROR(FetchCandidates(queue_, *points_.stored(), pass_, round,
                                      [&](int64_t skipped, int64_t count, const Rows& rows) {
                                        RoundArguments some = arguments;
                                        some.skipped = static_cast<uint32_t>(skipped);
                                        some.queries = static_cast<uint32_t>(count);
                                        some.fetched = 1;
                                        // Combining reads no points, and uses the same program.
                                        measured = Rows(rows.space, rows.count, {}, rows.type);
                                        return Measure(round, some, rows);
                                      }));
    }
    if (round.parts == 1) return absl::OkStatus();
    if (round.merges) return Merge(arguments);
    arguments.combines = 1;
    return LaunchSelect(arguments, *measured, pass_.count, round.keep,
                        SelectGroupSize(queue_.facts(), round, pass_.count, round.keep));
  }

  // Measures the candidates. That gives the round's results, or with several parts a sorted run for
  // each.
  absl::Status Measure(const Round& round, const RoundArguments& arguments, const Rows& rows) {
    if (round.batched) return LaunchBatches(arguments, rows);
    if (SelectsInTeams(queue_.facts(), round, arguments.queries))
      return LaunchTeams(arguments, rows);
    const int64_t groups = arguments.queries * round.parts;
    const int64_t kept = round.parts == 1 ? round.keep : round.run_length;
    const size_t size = SelectsInLargeGroups(queue_.facts(), rows.space, round, arguments.queries)
                            ? kLargeGroupSize
                            : std::max(SelectGroupSize(queue_.facts(), round, groups, kept),
                                       GroupSizeForRemaining(rows.space, round));
    return LaunchSelect(arguments, rows, groups, kept, size);
  }

  // A program of the selection that reads the lists.
  Program Selecting(const Rows& rows, const char* file) const {
    Program program = task_.ReadingQueries(rows.MakeProgram(file));
    if (sweeps_once_) program.Define("SWEPT_ONCE");
    return program;
  }

  absl::Status LaunchBatches(const RoundArguments& round, const Rows& rows) {
    const size_t batches = CeilDiv(pass_.count, BatchSize(rows.space));
    return Launch(rows.MakeProgram("knn/brute_force/select_batch.cl"), "SelectBatch", {batches, 1},
                  round, task_.coordinates(), rows.values, LocalBytes{round.d * kBatchBytes},
                  LocalBytes{2 * kBatchBytes * round.keep},
                  LocalBytes{kBatchPoints * rows.space.row_bytes()});
  }

  absl::Status LaunchTeams(const RoundArguments& round, const Rows& rows) {
    const size_t teams = TeamsInGroup(rows.space);
    Program program = Selecting(rows, "knn/brute_force/select_teams.cl");
    return Launch(program.Define("TEAM_SIZE", kTeamGroupSize / teams), "SelectInTeams",
                  {CeilDiv(round.queries, teams), kTeamGroupSize}, round, task_.coordinates(),
                  rows.values, pass_.lists,
                  LocalBytes{teams * round.keep * rows.space.neighbour_bytes()});
  }

  // `size` is that of a GPU's work-groups.
  absl::Status LaunchSelect(const RoundArguments& round, const Rows& rows, size_t groups,
                            size_t kept, size_t size) {
    const Space& space = rows.space;
    const auto launch = [&](const char* file, size_t group_size, const auto&... local_memory) {
      Program program = Selecting(rows, file);
      if (group_size == kLargeGroupSize) program.Define("LARGE_GROUP", group_size);
      return Launch(program, "Select", {groups, group_size}, round, task_.coordinates(),
                    rows.values, pass_.lists, runs_[0], local_memory...);
    };
    if (!HasGpuShape(queue_.facts())) {
      const auto room = static_cast<uint32_t>(2 * kept);
      return launch("knn/brute_force/select_cpu.cl", 1, room,
                    LocalBytes{room * space.neighbour_bytes()});
    }
    const auto room = static_cast<uint32_t>(
        std::bit_ceil(kept > size ? 2 * kept : std::max<size_t>(2 * kept + size, 128)));
    return launch("knn/brute_force/select_gpu.cl", size, room,
                  LocalBytes{room * space.neighbour_bytes()}, LocalBytes{size * sizeof(uint32_t)},
                  LocalBytes{4 * size * space.real_bytes()});
  }

  absl::Status Merge(const RoundArguments& round) {
    const uint32_t span = HasGpuShape(queue_.facts()) ? 2 : 2048;
    uint32_t length = round.run_length;
    for (uint32_t runs = round.parts, level = 0; runs > 1; runs = CeilDiv(runs, 2), ++level) {
      const uint32_t merged = runs == 2 ? round.keep : std::min(2 * length, round.keep);
      const size_t spans = pass_.count * CeilDiv(runs, 2) * CeilDiv(merged, span);
      RETURN_IF_ERROR(Launch(points_.space().MakeProgram("knn/brute_force/merge_runs.cl"),
                             "MergeRuns", ItemGrid(queue_.facts(), spans), round, runs_[level % 2],
                             runs, length, span, runs_[1 - level % 2], merged));
      length = merged;
    }
    return absl::OkStatus();
  }

  // Launches a kernel whose first parameters are ROUND_PARAMETERS.
  absl::Status Launch(const Program& program, const char* kernel, Grid grid,
                      const RoundArguments& round, const auto&... rest) {
    return queue_.Launch(program, kernel, grid, round, task_.limits, pass_.progress, task_.sums,
                         task_.rows, unfinished_.which, unfinished_.tally, task_.eligible_bits(),
                         rest...);
  }

  CommandQueue& queue_;
  const Points& points_;
  const Screen* const screen_;
  const SearchTask& task_;
  bool sweeps_once_ = false;
  Tolerance tolerance_{};
  Pass pass_;
  // The sorted runs. The second buffer is needed only where they are merged in pairs.
  std::array<Buffer, 2> runs_;
  UnfinishedQueries unfinished_;
  Tiles tiles_{queue_};
};

}  // namespace

absl::StatusOr<UnfinishedQueries> RunRounds(CommandQueue& queue, const Points& points,
                                            const Screen* screen, const SearchTask& task,
                                            const Plan& plan) {
  return RoundRunner(queue, points, screen, task).Run(plan);
}

absl::StatusOr<UnfinishedQueries> MeasureTwoLists(CommandQueue& queue, const Points& points,
                                                  const SearchTask& task, int64_t capacity,
                                                  FillLists fill) {
  return RoundRunner(queue, points, nullptr, task).MeasureTwoLists(capacity, fill);
}

absl::Status RunScan(CommandQueue& queue, const Rows& points, const SearchTask& task) {
  Problem problem{points.space, points.count, task.queries.count, task.k};
  problem.residuals = task.residuals;
  problem.cautious = true;
  return RunRounds(queue, Points(points), nullptr, task, PlanSearch(queue.facts(), problem, {}))
      .status();
}

}  // namespace clserve::knn
