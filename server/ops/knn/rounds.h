// Plans brute force, from sizes and the device's facts alone.
#pragma once

#include <vector>

#include "server/ops/knn/filter_format.h"

namespace clserve::knn {

// Finds each query's best `keep` among the positions below `end`.
struct Round {
  // The positions from here on are looked at. Above 0, the round starts from the best of the last.
  int64_t begin = 0;
  int64_t end = 0;
  int64_t keep = 0;
  // The sum at this rank, from 1, bounds the next round. 0 in a scan.
  int64_t rank = 0;
  // Of each query's list. 0 means that there is no filter, and every position is a candidate.
  int64_t capacity = 0;
  // The candidates are measured and sorted in this many parts, which are then merged.
  int64_t parts = 1;
  int64_t part_length = 0;
  // What a query would measure if the filter were exact.
  double candidates = 0;
  // For one pass.
  double filter_seconds = 0;
  double select_seconds = 0;

  // The length of a part's sorted run.
  int64_t kept() const { return parts == 1 ? keep : std::min(keep, part_length); }
  // The most places that a query's runs fill, at any level of merging short of the last.
  int64_t run_places() const;
};

struct Plan {
  // Unused by a scan.
  FilterFormat format;
  // Queries that go through the rounds together.
  int64_t pass = 0;
  std::vector<Round> rounds;
  // For all the passes.
  double seconds = 0;
};

// `m` >= 1 queries, for their `k` nearest among `n` points.
struct Problem {
  Space space;
  int64_t n = 0;
  int64_t m = 0;
  int64_t k = 0;
};

// How long a launch should be, so that other work gets its turn.
inline constexpr double kTileSeconds = 0.015;

// Whether the filter can beat a scan, given whether its copy has been made.
bool FilterPays(const DeviceFacts& facts, const Problem& problem, bool built);
double FilterBuildSeconds(const DeviceFacts& facts, const Space& space, int64_t n);

// A small sample measured in full, then ever larger rounds through a filter whose "inflation" is
// how many times more points pass it than an exact one.
Plan PlanFiltered(const DeviceFacts& facts, const Problem& problem, const FilterFormat& format,
                  double inflation = 1);
// The same with the faster format, given the inflation of the coarse one, or 0 if that is not
// known.
Plan PlanFastestFilter(const DeviceFacts& facts, const Problem& problem, double coarse_inflation);

// As in kernels/knn/selection.cl.
struct Tally {
  // Of the finished queries, in the last round.
  uint64_t candidates;
  uint32_t unfinished;
};

// The inflation that `queries` met. Unfinished ones count as much as they cost.
double InflationOf(const Plan& plan, int64_t queries, const Tally& tally);

// One round that measures every point, in order of their rows.
Plan PlanScan(const DeviceFacts& facts, const Problem& problem);

}  // namespace clserve::knn
