// What the plans of all kinds share: scan_plan.cc, round_plan.cc and single_sweep_plan.cc.
#pragma once

#include "server/ops/knn/brute_force/round_costs.h"

namespace clserve::knn {

// A position, and its score if candidates are deferred.
inline size_t BytesPerListed(bool defers) { return (defers ? 2 : 1) * sizeof(uint32_t); }

// The size of a pass, if `queries` are divided into equal passes of at most `most`.
int64_t PassSize(int64_t queries, int64_t most);

// The most queries in a pass whose encoded rows stay in the last-level cache.
int64_t CachedQueries(const DeviceFacts& facts, const ScreenFormat& format);
// The scratch memory of each query of a pass, besides its list and its runs.
size_t PassBytes(const Problem& problem, const ScreenFormat& format);
// The size of a pass through a screen, of about `most` queries or as many as fit the scratch memory
// if each takes `query_bytes` in all.
int64_t ScreenedPassSize(const DeviceFacts& facts, const Problem& problem,
                         const ScreenFormat& format, size_t query_bytes, int64_t most);

// If a sample has `rank` points within some bound, another as large nearly never has more than
// this.
double SafeCount(int64_t rank);

// `round` with its candidates cut into `parts`.
Round InParts(Round round, int64_t parts);

// Fits rounds to one problem on one device, both of which must outlive it.
class Planner {
 public:
  Planner(const DeviceFacts& facts, const Problem& problem)
      : facts_(facts), problem_(problem), costs_(facts, problem) {}

  bool FitsScratch(const Plan& plan) const;

 protected:
  bool FitsScratch(const Round& round) const;
  size_t ScratchPerQuery(const Round& round) const;
  // The most neighbours that one work-group can keep in local memory.
  int64_t LongestRun() const;
  // Whether a CPU can take the queries in batches.
  bool CanBatch(int64_t keep) const;
  // Cuts each query's candidates into parts, if `keep` is too many for one work-group, or if there
  // are too few queries to fill the device.
  void ChooseParts(Round& round, int64_t queries, double inflation = 1) const;
  // Fills in the predicted times of `plan` and of its rounds.
  Plan WithTimes(Plan plan, double inflation) const;

  const DeviceFacts& facts_;
  const Problem& problem_;
  const RoundCosts costs_;
};

// Whether the device has a screen for the metric.
bool HasScreen(const DeviceFacts& facts, const Space& space);

// The fastest plan without a screen.
Plan PlanScan(const DeviceFacts& facts, const Problem& problem);
// The fastest rounds through `screen`, with any tactics.
Plan PlanBestRounds(const DeviceFacts& facts, const Problem& problem, const ScreenOption& screen);

}  // namespace clserve::knn
