// Which kernel sweeps a screen, and how its work is shared out.
#pragma once

#include <optional>

#include "kernels/knn/brute_force/screen/sweep.h"
#include "server/ops/knn/brute_force/screen/format.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

// How a work-group of kernels/knn/brute_force/screen/warpgroups.cl is made up.
struct Warpgroups {
  constexpr int64_t queries() const { return count * held_fragments * kScreenBlock; }

  int64_t count = 0;
  int64_t held_fragments = 0;
};

// Empty if that kernel cannot sweep the format on this device.
std::optional<Warpgroups> WarpgroupsOf(const DeviceFacts& facts, const ScreenFormat& format,
                                       int64_t queries);
// Also empty if these queries and positions are too few to fill the device with it.
std::optional<Warpgroups> WarpgroupsFor(const DeviceFacts& facts, const ScreenFormat& format,
                                        int64_t queries, int64_t positions);

// A scouting sweep lists this many points from each slice; see scout.cl beside that kernel.
inline constexpr int64_t kScoutedInSlice = 4;
// Its work-groups take as long to start and to end as to sweep this many positions.
inline constexpr int64_t kPositionsToStart = 512;

struct SweepLaunch {
  Program program;
  Grid grid;
  SweepArguments arguments;
};

// The launch for the positions in [begin, end), with lists of `capacity`. `hides` says whether
// some offsets have been replaced, to hide their points.
SweepLaunch PlanSweep(const DeviceFacts& facts, const ScreenFormat& format, int64_t queries,
                      int64_t begin, int64_t end, int64_t capacity, bool hides);

// The launch that scouts the positions below `end`, and fills lists of `capacity`. The format must
// have Warpgroups, and the slices that this makes must be whole blocks.
SweepLaunch PlanScouting(const DeviceFacts& facts, const ScreenFormat& format, int64_t queries,
                         int64_t end, int64_t capacity);

// Whether kernels/knn/brute_force/screen/single_sweep.cl can find `k` neighbours through the
// format.
bool CanSweepOnce(const DeviceFacts& facts, const ScreenFormat& format, int64_t k);
// The launch of that kernel for `count` of the `queries`, and this many points.
std::pair<Program, Grid> SingleSweepLaunch(const DeviceFacts& facts, const ScreenFormat& format,
                                           const Rows& queries, int64_t count, int64_t points,
                                           int64_t k);

}  // namespace clserve::knn
