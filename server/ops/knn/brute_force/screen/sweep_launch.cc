#include "server/ops/knn/brute_force/screen/sweep_launch.h"

#include "common/bytes.h"
#include "server/ops/primitives/grids.h"

namespace clserve::knn {
namespace {

// As in kernels/knn/brute_force/screen/warps.cl, and tuned on an H100.
constexpr int64_t kWarpsInGroup = 4;
constexpr int64_t kMaxWarpSlice = 2048;
// Tuned on a Zen 3: a slice of points stays in the L2 cache while the queries pass over it.
constexpr size_t kCpuSliceBytes = 128 * kKiB;

// A step of a fragment of queries takes four registers of each lane. The more warpgroups there are,
// the fewer registers each has: this many steps fit with five, with four, and with three. With two
// the limit is local memory, which must hold three blocks of points and the notes.
constexpr int64_t kStepsWithFiveWarpgroups = 6;
constexpr int64_t kStepsWithFourWarpgroups = 12;
constexpr int64_t kStepsWithThreeWarpgroups = 24;
constexpr int64_t kStepsWithTwoWarpgroups = 34;
// A second fragment halves what passes through local memory, which is worth a few spilled
// registers.
constexpr int64_t kMostStepsOfTwoFragments = 7;
// The local memory of a work-group on Hopper, less the barriers, and what each warpgroup's notes
// take of it.
constexpr size_t kHopperLocalBytes = 226 * kKiB;
constexpr size_t kWarpgroupNoteBytes = 9 * kKiB;

// A single sweep has registers for this many steps, and for this many rows of each lane's tables.
constexpr int64_t kMostStepsOfSingleSweep = 16;
constexpr int64_t kMostKeptRows = 20;

// All k neighbours may fall to one lane. With seven rows to spare, hardly any lane overflows.
int64_t KeptRows(int64_t k) { return RoundUp(k + 5, 6) + 2; }

// The positions in one unit of work: few enough to give about `wanted_units` units, and at most
// about `longest`.
uint32_t SliceLength(const SweepArguments& sweep, int64_t wanted_units, int64_t longest) {
  const int64_t slices = CeilDiv(wanted_units, sweep.query_groups);
  const int64_t length = (sweep.end - sweep.begin) / slices;
  return RoundUp(std::clamp<int64_t>(length, 1, std::max<int64_t>(longest, 1)), kScreenBlock);
}

size_t SliceCount(const SweepArguments& sweep) {
  return CeilDiv(sweep.end - sweep.begin, sweep.slice);
}

// A compute unit runs one work-group at a time, so they run in waves. This is the slice with which
// the last wave ends soonest.
uint32_t SliceForWholeWaves(const DeviceFacts& facts, const SweepArguments& sweep) {
  constexpr int64_t kMostWaves = 16;
  int64_t best = 0;
  int64_t least_time = std::numeric_limits<int64_t>::max();
  const int64_t units = facts.compute_units;
  const int64_t fewest_waves = CeilDiv<int64_t>(sweep.query_groups, units);
  for (int64_t waves = fewest_waves; waves < fewest_waves + kMostWaves; ++waves) {
    const int64_t slices = waves * units / sweep.query_groups;
    const int64_t slice = RoundUp(CeilDiv<int64_t>(sweep.end - sweep.begin, slices), kScreenBlock);
    if (const int64_t time = waves * (slice + kPositionsToStart); time < least_time) {
      least_time = time;
      best = slice;
    }
  }
  return best;
}

// Passing from one stage to the next costs time, so each has as many blocks as there is room for.
int64_t StageBlocks(const ScreenFormat& format, const Warpgroups& warpgroups, int64_t ring_stages) {
  const size_t block_bytes = kScreenBlock * (format.row_bytes + sizeof(uint32_t));
  return (kHopperLocalBytes - warpgroups.count * kWarpgroupNoteBytes) / ring_stages / block_bytes;
}

// The program lacks its SCOUTS and SORTED. A `sweep` that has a slice keeps it.
SweepLaunch InWarpgroups(const DeviceFacts& facts, const ScreenFormat& format,
                         const Warpgroups& warpgroups, SweepArguments sweep) {
  Program program("knn/brute_force/screen/warpgroups.cl");
  if (facts.tensor_cores == TensorCores::kNative) program.ForHopper();
  const int64_t ring_stages = format.steps <= kStepsWithThreeWarpgroups ? 4 : 3;
  program.DefineType("CODE", format.code)
      .Define("STEPS", format.steps)
      .Define("WARPGROUPS", warpgroups.count)
      .Define("HELD_FRAGMENTS", warpgroups.held_fragments)
      .Define("STAGE_BLOCKS", StageBlocks(format, warpgroups, ring_stages))
      .Define("RING_STAGES", ring_stages);
  sweep.query_groups = CeilDiv(sweep.queries, warpgroups.queries());
  if (sweep.slice == 0) sweep.slice = SliceForWholeWaves(facts, sweep);
  return {program, {sweep.query_groups * SliceCount(sweep), 128UL * warpgroups.count}, sweep};
}

SweepLaunch InWarps(const DeviceFacts& facts, const ScreenFormat& format, SweepArguments sweep) {
  const bool held = format.steps <= kMaxHeldSteps;
  Program program("knn/brute_force/screen/warps.cl");
  program.DefineType("CODE", format.code).Define("HELD_STEPS", held ? format.steps : 0);
  sweep.slice = SliceLength(sweep, facts.compute_units * 24L, held ? kMaxWarpSlice : 512);
  sweep.across = held && sweep.query_groups > 2 ? 4 : std::min(sweep.query_groups, 2U);
  const size_t groups = CeilDiv(sweep.query_groups, sweep.across) *
                        CeilDiv(SliceCount(sweep), kWarpsInGroup / sweep.across);
  return {program, {groups, 32 * kWarpsInGroup}, sweep};
}

SweepLaunch InPanels(const DeviceFacts& facts, const ScreenFormat& format, SweepArguments sweep) {
  sweep.slice = HasGpuShape(facts) ? SliceLength(sweep, facts.compute_units * 4096L, 256)
                                   : SliceLength(sweep, facts.compute_units * 8L,
                                                 kCpuSliceBytes / format.row_bytes);
  return {Program("knn/brute_force/screen/panels.cl").DefineType("CODE", format.code),
          ItemGrid(facts, sweep.query_groups * SliceCount(sweep)), sweep};
}

SweepArguments ArgumentsOf(const ScreenFormat& format, int64_t queries, int64_t begin, int64_t end,
                           int64_t capacity) {
  return {.queries = static_cast<uint32_t>(queries),
          .query_groups = static_cast<uint32_t>(CeilDiv(queries, format.query_group)),
          .begin = static_cast<uint32_t>(begin),
          .end = static_cast<uint32_t>(end),
          .steps = static_cast<uint32_t>(format.steps),
          .capacity = static_cast<uint32_t>(capacity)};
}

}  // namespace

std::optional<Warpgroups> WarpgroupsOf(const DeviceFacts& facts, const ScreenFormat& format,
                                       int64_t queries) {
  if (!facts.has_warpgroups || format.steps > kStepsWithTwoWarpgroups) return std::nullopt;
  // Short products leave the tensor cores idle unless there is a fifth warpgroup. That gains about
  // a tenth, if the queries fill it.
  constexpr Warpgroups kFive{5, 2};
  if (2 * format.steps <= kStepsWithFiveWarpgroups &&
      10 * RoundUp(queries, kFive.queries()) <= 11 * RoundUp(queries, Warpgroups{4, 2}.queries())) {
    return kFive;
  }
  return Warpgroups{.count = format.steps <= kStepsWithFourWarpgroups    ? 4
                             : format.steps <= kStepsWithThreeWarpgroups ? 3
                                                                         : 2,
                    .held_fragments = format.steps <= kMostStepsOfTwoFragments ? 2 : 1};
}

std::optional<Warpgroups> WarpgroupsFor(const DeviceFacts& facts, const ScreenFormat& format,
                                        int64_t queries, int64_t positions) {
  const std::optional<Warpgroups> warpgroups = WarpgroupsOf(facts, format, queries);
  if (!warpgroups) return std::nullopt;
  const int64_t columns = CeilDiv(queries, warpgroups->queries());
  if (2 * queries <= warpgroups->queries() ||
      columns * positions < kPositionsToStart * facts.compute_units) {
    return std::nullopt;
  }
  return warpgroups;
}

SweepLaunch PlanSweep(const DeviceFacts& facts, const ScreenFormat& format, int64_t queries,
                      int64_t begin, int64_t end, int64_t capacity, bool hides) {
  const SweepArguments sweep = ArgumentsOf(format, queries, begin, end, capacity);
  if (const auto warpgroups = WarpgroupsFor(facts, format, queries, end - begin)) {
    SweepLaunch launch = InWarpgroups(facts, format, *warpgroups, sweep);
    // The first window and the last are hardly sorted, so they must be a small part of the sweep.
    const bool relies_on_order = format.sorted && !hides && end > 8L * SORTED_WINDOW;
    launch.program.Define("SCOUTS", 0).Define("SORTED", relies_on_order ? 1 : 0);
    return launch;
  }
  return format.fragments ? InWarps(facts, format, sweep) : InPanels(facts, format, sweep);
}

SweepLaunch PlanScouting(const DeviceFacts& facts, const ScreenFormat& format, int64_t queries,
                         int64_t end, int64_t capacity) {
  SweepArguments sweep = ArgumentsOf(format, queries, 0, end, capacity);
  sweep.slice = end / (capacity / kScoutedInSlice);
  SweepLaunch launch =
      InWarpgroups(facts, format, WarpgroupsOf(facts, format, queries).value(), sweep);
  launch.program.Define("SCOUTS", 1).Define("SORTED", 0);
  return launch;
}

bool CanSweepOnce(const DeviceFacts& facts, const ScreenFormat& format, int64_t k) {
  return facts.has_warpgroups && format.code == DataType::kFloat16 && !format.shortened &&
         format.steps <= kMostStepsOfSingleSweep && KeptRows(k) <= kMostKeptRows;
}

std::pair<Program, Grid> SingleSweepLaunch(const DeviceFacts& facts, const ScreenFormat& format,
                                           const Rows& queries, int64_t count, int64_t points,
                                           int64_t k) {
  // Large work-groups read the points less often, but only small ones overlap one's start with
  // another's sweep.
  const bool is_large =
      points * format.row_bytes > 128 * kKiB && count >= 4 * kScreenBlock * facts.compute_units;
  // A table has only one row for each block.
  const int64_t kept_rows =
      std::min(KeptRows(k), RoundUp(std::max(CeilDiv(points, kScreenBlock), k + 1), 4));
  // Each lane has these for its queries and for their rows, and needs about 80 more.
  const int64_t registers = 4 * format.steps + 2 * kept_rows;
  const int64_t most = registers <= 48 ? 4 : registers <= 68 ? 3 : 2;
  const int64_t warpgroups = is_large ? most : 1;
  Program program = queries.MakeProgram("knn/brute_force/screen/single_sweep.cl");
  if (facts.tensor_cores == TensorCores::kNative) program.ForHopper();
  program.DefineType("CODE", format.code)
      .Define("STEPS", format.steps)
      .Define("WARPGROUPS", warpgroups)
      .Define("KEPT_ROWS", kept_rows)
      .Define("STAGE_BLOCKS", std::max<int64_t>((is_large ? 16 : 4) / format.steps, 1))
      .Define("RING_STAGES", 4);
  return {program, {CeilDiv<size_t>(count, warpgroups * kScreenBlock), 128UL * warpgroups}};
}

}  // namespace clserve::knn
