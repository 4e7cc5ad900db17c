// How long the parts of a brute-force plan take.
#pragma once

#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/brute_force/screen/sweep_launch.h"
#include "server/ops/knn/cost_profile.h"

namespace clserve::knn {

// How many candidates of each query a round measures.
double MeasuredIn(const Round& round, double inflation);

// Whether a round should go through kernels/knn/brute_force/select_teams.cl, and how many queries a
// work-group of that kernel takes.
bool SelectsInTeams(const DeviceFacts& facts, const Round& round, int64_t queries);
inline constexpr size_t kTeamGroupSize = 64;
inline int64_t TeamsInGroup(const Space& space) { return space.d > MAX_ONE_CHAIN ? 16 : 64; }

// The usual size of the work-groups of kernels/knn/brute_force/select_gpu.cl, in a launch of this
// many `groups` that each keep `kept` neighbours.
size_t SelectGroupSize(const DeviceFacts& facts, const Round& round, int64_t groups, int64_t kept);
// The least size for the round that measures what others deferred, and 0 for any other. A few of
// its lists can be a hundred times as long as the mean, and the launch lasts until they are done.
size_t GroupSizeForRemaining(const Space& space, const Round& round);

// Whether a round should go through that kernel in work-groups of
// kLargeGroupSize. Where each has a compute unit to itself, those wait for more rows at once.
bool SelectsInLargeGroups(const DeviceFacts& facts, const Space& space, const Round& round,
                          int64_t queries);
inline constexpr size_t kLargeGroupSize = 1024;

// Predicted times for one problem on one device, both of which must outlive it.
class RoundCosts {
 public:
  RoundCosts(const DeviceFacts& facts, const Problem& problem)
      : facts_(facts), problem_(problem), costs_(BruteForceCostsOf(facts, problem.space)) {}

  const BruteForceCosts& each() const { return costs_; }
  // Measuring one candidate, whose row is read at `byte_seconds` for each byte.
  double CandidateSeconds(double byte_seconds) const;
  // Screening one pair of a query and a point.
  double PairSeconds(const ScreenFormat& format) const;
  // Screening or sifting the positions of a round for `queries`.
  double ScreenSeconds(const ScreenFormat& format, const Round& round, int64_t queries) const;
  double SiftSeconds(const Round& round, int64_t queries) const;
  // Making the short rows of `queries`.
  double ShorteningSeconds(const ScreenFormat& format, int64_t queries) const;
  // Measuring a round for one batch on a CPU, and for `queries` in batches.
  double BatchSeconds(const Round& round) const;
  double BatchesSeconds(const Round& round, int64_t queries) const;
  // Listing a round's candidates, picking and fetching them if need be, measuring them, and keeping
  // the best.
  double SelectSeconds(const Round& round, int64_t queries, double inflation) const;

 private:
  double WarpgroupSeconds(const ScreenFormat& format, const Warpgroups& warpgroups,
                          const Round& round, int64_t queries) const;
  double SingleSweepSeconds(const ScreenFormat& format, const Round& round, int64_t queries) const;
  double ListSeconds(const Round& round, int64_t queries, double inflation) const;
  double FetchSeconds(const Round& round, int64_t queries, double inflation) const;
  double MeasureSeconds(const Round& round, int64_t queries, double inflation) const;
  double SortSeconds(double count, int64_t kept) const;
  double LaunchSeconds(int64_t groups, double group_seconds) const;

  const DeviceFacts& facts_;
  const Problem& problem_;
  const BruteForceCosts costs_;
};

}  // namespace clserve::knn
