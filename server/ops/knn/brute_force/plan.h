// Plans brute force, from sizes and the device's facts alone.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/bytes.h"
#include "kernels/knn/brute_force/round.h"
#include "server/opencl/command_queue.h"
#include "server/ops/knn/brute_force/screen/format.h"

namespace clserve::knn {

// On a CPU, a scan takes the points in parts of this size, which stay in the L2 cache while the
// queries pass over them.
inline constexpr size_t kCpuPartBytes = 256 * kKiB;

// A CPU can measure a "batch" of queries at once, one in each lane of its vectors; see
// kernels/knn/brute_force/select_batch.cl. This is the size of one coordinate of a whole batch.
inline constexpr size_t kBatchBytes = 64;
// How many points a batch is measured against at once.
inline constexpr size_t kBatchPoints = 4;
inline int64_t BatchSize(const Space& space) { return kBatchBytes / space.real_bytes(); }

// What is to be planned: a search for the `k` nearest among `n` points, for each of `m` >= 1
// queries.
struct Problem {
  Space space;
  int64_t n = 0;
  int64_t m = 0;
  int64_t k = 0;
  // If the points' rows are not on the device: how many can be fetched at once, and their size.
  int64_t fetched_rows = 0;
  size_t fetched_row_bytes = 0;
  // For such rows, the time that it would take to stream them all and search each piece.
  double streaming_seconds = 0;
  // Whether the queries have residuals, which a batch cannot take.
  bool residuals = false;
  // Whether to bound each round by what is certain rather than by a guess, and make lists as long
  // as memory allows. That is slower, and finishes nearly every query. A cautious plan never sifts.
  bool cautious = false;
  // The share of the points that may be neighbours.
  double eligible_share = 1;
  // Whether the plan only chooses a screen, which a radius search then sweeps in its own way.
  bool is_for_radius = false;
};

// Finds each query's best `keep` among the positions below `end`.
struct Round {
  // The most neighbours that one query's runs hold at once.
  int64_t run_places() const;
  // Whether its candidates are those that reach a threshold, so that inflation adds to them.
  bool passes_threshold() const { return capacity > 0 && !scouts; }
  // Whether it is the last round of a plan that defers.
  bool measures_remaining() const { return picks && picked == 0; }

  // The round looks at the positions from `begin` to `end`. If `begin` is above 0, it starts from
  // the best of the round before.
  int64_t begin = 0;
  int64_t end = 0;
  int64_t keep = 0;
  // The sum at this rank, from 1, bounds the next round. 0 in a scan.
  int64_t rank = 0;
  // The length of each query's list. 0 means that there is no screen, and every position is a
  // candidate.
  int64_t capacity = 0;
  // How many points each query would list if the screen were exact, and how many more it would
  // then have from earlier rounds that deferred them.
  double candidates = 0;
  double carried = 0;
  // Whether it is a first round whose lists are filled with some of the best positions, whatever
  // their scores. The next round starts again from position 0.
  bool scouts = false;
  // Whether it is a single sweep: the only round of its plan, which finds its own bounds.
  bool is_single = false;
  // Whether it is a later round of a plan that defers.
  bool picks = false;
  // Unless it is 0, only about this many of a list, with the best scores, are measured. The rest
  // are deferred; see kernels/knn/brute_force/pick.cl.
  int64_t picked = 0;

  // The candidates are measured in this many parts, each of which leaves a sorted run.
  int64_t parts = 1;
  int64_t run_length = 0;
  // Whether `keep` is too many for one work-group, so that the runs are merged in pairs.
  bool merges = false;
  // Whether a CPU takes the queries in batches. Only in one part, and without lists.
  bool batched = false;

  // Predictions: how many candidates of a query are measured, and the times for one pass.
  double measured = 0;
  double screen_seconds = 0;
  double select_seconds = 0;
};

// A small sample measured in full or a larger one scouted, then ever larger rounds through a
// screen. For few points, a single sweep may take the place of them all. Without a screen it either
// sifts or is a scan: one round that measures every point, in order of their rows.
struct Plan {
  std::optional<ScreenFormat> format;
  // Whether the rounds after the first list their candidates by sift.h.
  bool sifts = false;
  // How many queries go through the rounds together.
  int64_t pass = 0;
  std::vector<Round> rounds;
  // Whether it is a scan that must take the points a piece at a time: they are not on the device,
  // or one query's runs would not fit.
  bool in_pieces = false;
  // Whether a round's bound may be a guess, which is checked at the end; see Problem::cautious.
  bool guesses = true;
  // Whether the task's limits are the only bounds. The first round then has no positions, and just
  // starts each query from its limit.
  bool relies_on_limits = false;
  // Whether rounds defer candidates. All lists then have the same capacity, and the last round has
  // no positions of its own: it measures what is left.
  bool defers = false;
  // The predicted time of all the passes, and the part of it that an exact screen would save.
  double seconds = 0;
  double wasted_seconds = 0;
};

// A screen that a search could use.
struct ScreenOption {
  ScreenFormat format;
  // Its pass rate over that of an exact screen, which would let only the neighbours through.
  // It is below 1 where the limits from earlier points stop most of those too.
  double inflation = 1;
  bool built = false;
};

// How many of the k nearest of all points a random `fraction` of them holds, at most, for all but a
// few queries in a million. The sum at this rank in the sample then bounds the k nearest.
int64_t SafeRank(int64_t k, double fraction);

// Whether the device has a screen for the metric, and the sizes leave a screen something to rule
// out.
bool CanScreen(const DeviceFacts& facts, const Problem& problem);
double ScreenBuildSeconds(const DeviceFacts& facts, const Space& space, int64_t n,
                          const ScreenFormat& format);

// Plans a search through the fastest of `screens`, counting the time to build it. It plans a scan
// if none can be used, or if `may_scan` and that is faster.
Plan PlanSearch(const DeviceFacts& facts, const Problem& problem,
                std::span<const ScreenOption> screens, bool may_scan = true);

// Picking and scouting find only some dozens of the best points.
inline constexpr int64_t kMostNeighboursWithTactics = 32;

// The choices that a plan through a screen makes, besides its number of rounds.
struct Tactics {
  // As in Plan.
  bool defers = false;
  // Unless it is 0, the first round scouts about this many positions. That needs Warpgroups.
  int64_t scouted = 0;
};

// The fastest plan through `screen` with these tactics. Unless they are the defaults, k must be at
// most kMostNeighboursWithTactics.
Plan PlanRounds(const DeviceFacts& facts, const Problem& problem, const ScreenOption& screen,
                const Tactics& tactics);

// Plans one round over all the points, for a task whose limits come from the nearest among
// `earlier_points`. That suits points that are like those. Empty if those are too few, or if the
// rows are not on the device.
std::optional<Plan> PlanByLimits(const DeviceFacts& facts, const Problem& problem,
                                 const ScreenOption& screen, int64_t earlier_points);

// Empty unless a single sweep can serve the problem through `screen`.
std::optional<Plan> PlanSingleSweep(const DeviceFacts& facts, const Problem& problem,
                                    const ScreenOption& screen);

// The inflation that a search of `queries` has measured. An unfinished query counts as twice a full
// list, for the cost of searching it again.
double InflationOf(const Plan& plan, int64_t queries, const Tally& tally);

}  // namespace clserve::knn
