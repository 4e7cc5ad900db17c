#include "server/ops/knn/filter.h"

#include "server/ops/knn/launch.h"

namespace clserve::knn {
namespace {

// As in kernels/knn/filter_fragments.cl, and tuned on an H100.
constexpr int64_t kWarpsInGroup = 4;
constexpr int64_t kMaxWarpSlice = 2048;
// Tuned on a Zen 3: a slice of points stays in the L2 cache while the queries pass over it.
constexpr size_t kCpuSliceBytes = 128 * kKiB;

// As in kernels/knn/sweep.cl.
struct SweepArguments {
  uint32_t queries;
  uint32_t query_groups;
  uint32_t slice;
  uint32_t across;
  uint32_t begin;
  uint32_t end;
  uint32_t steps;
  uint32_t capacity;
};

// Positions for each unit of work: short enough to give about `wanted_units`, within `longest`.
int64_t SliceLength(int64_t positions, int64_t query_groups, int64_t wanted_units,
                    int64_t longest) {
  const int64_t slices = CeilDiv(wanted_units, query_groups);
  return RoundUp(std::clamp<int64_t>(positions / slices, 1, std::max<int64_t>(longest, 1)),
                 kFilterTile);
}

}  // namespace

Program Filter::EncodeProgram() const {
  return Program("knn/encode.cl").DefineType("REAL", space_.type).DefineType("CODE", format_.code);
}

absl::StatusOr<Filter> Filter::Build(CommandQueue& queue, const Rows& points,
                                     const FilterFormat& format, const Frame& frame) {
  const Space& space = points.space;
  Filter filter(space, format);
  filter.tolerance_ = ToleranceOf(space, format, frame.spread);
  filter.centre_ = frame.centre;
  // The kernels load ahead, into one more tile, what they never use.
  const int64_t rows = RoundUp(points.count, kFilterTile);
  ASSIGN_OR_RETURN(filter.encoded_, queue.Allocate((rows + kFilterTile) * format.row_bytes));
  ASSIGN_OR_RETURN(filter.offsets_, queue.Allocate((rows + kFilterTile) * sizeof(float)));
  ASSIGN_OR_RETURN(const Buffer largest_shift, queue.Upload(std::vector<float>{0}));
  RETURN_IF_ERROR(queue.Launch(filter.EncodeProgram(), "EncodePoints",
                               TeamGrid(queue.facts(), rows), points.values,
                               static_cast<uint32_t>(points.count), static_cast<uint32_t>(space.d),
                               static_cast<uint32_t>(format.steps), filter.centre_,
                               filter.tolerance_, filter.encoded_, filter.offsets_, largest_shift));
  ASSIGN_OR_RETURN(const std::vector<float> shift, queue.Fetch<float>(largest_shift, 1));
  filter.tolerance_.shift = std::max<double>(filter.tolerance_.shift, shift[0]);
  return filter;
}

absl::StatusOr<Filter> Filter::WithoutSurplus(CommandQueue& queue, const Copies& copies,
                                              int64_t k) const {
  const size_t count = copies.earlier.size() / sizeof(uint32_t);
  Filter filter = *this;
  ASSIGN_OR_RETURN(filter.offsets_, queue.Allocate(offsets_.size()));
  RETURN_IF_ERROR(queue.Copy(offsets_, 0, filter.offsets_, 0, offsets_.size()));
  RETURN_IF_ERROR(queue.Launch(Program("knn/copies.cl").DefineType("REAL", space_.type),
                               "HideCopies", ElementGrid(queue.facts(), count), copies.earlier,
                               static_cast<uint32_t>(count), static_cast<uint32_t>(k),
                               filter.offsets_));
  return filter;
}

absl::StatusOr<Pass> Filter::AllocatePass(CommandQueue& queue, int64_t count,
                                          int64_t capacity) const {
  Pass pass;
  ASSIGN_OR_RETURN(pass.encoded,
                   queue.Allocate(RoundUp(count, format_.query_panel) * format_.row_bytes));
  ASSIGN_OR_RETURN(pass.progress, queue.Allocate(count * kProgressBytes));
  ASSIGN_OR_RETURN(pass.lists, queue.Allocate(count * capacity * sizeof(uint32_t)));
  return pass;
}

absl::Status Filter::EncodeQueries(CommandQueue& queue, const Rows& queries,
                                   const Pass& pass) const {
  const int64_t rows = RoundUp(pass.count, format_.query_panel);
  return queue.Launch(EncodeProgram(), "EncodeQueries", TeamGrid(queue.facts(), rows),
                      queries.values, static_cast<uint32_t>(pass.first),
                      static_cast<uint32_t>(pass.count), static_cast<uint32_t>(space_.d),
                      static_cast<uint32_t>(format_.steps), centre_, tolerance_, pass.encoded,
                      pass.progress);
}

absl::Status Filter::Sweep(CommandQueue& queue, const Pass& pass, int64_t begin, int64_t end,
                           int64_t capacity) const {
  const DeviceFacts& facts = queue.facts();
  const int64_t groups = CeilDiv(pass.count, format_.query_group);
  const int64_t positions = end - begin;
  Program program(format_.fragments ? "knn/filter_fragments.cl" : "knn/filter_panels.cl");
  program.DefineType("CODE", format_.code);
  int64_t slice = 0;
  int64_t across = 1;
  Grid grid;
  if (format_.fragments) {
    const bool held = format_.steps <= kMaxHeldSteps;
    program.Define("HELD_STEPS", held ? format_.steps : 0);
    slice = SliceLength(positions, groups, facts.compute_units * 24, held ? kMaxWarpSlice : 512);
    across = held && groups > 2 ? 4 : std::min<int64_t>(groups, 2);
    grid.groups =
        CeilDiv(groups, across) * CeilDiv(CeilDiv(positions, slice), kWarpsInGroup / across);
    grid.group_size = 32 * kWarpsInGroup;
  } else {
    slice = HasGpuShape(facts) ? SliceLength(positions, groups, facts.compute_units * 4096, 256)
                               : SliceLength(positions, groups, facts.compute_units * 8,
                                             kCpuSliceBytes / format_.row_bytes);
    grid = ItemGrid(facts, groups * CeilDiv(positions, slice));
  }
  const SweepArguments sweep{static_cast<uint32_t>(pass.count),    static_cast<uint32_t>(groups),
                             static_cast<uint32_t>(slice),         static_cast<uint32_t>(across),
                             static_cast<uint32_t>(begin),         static_cast<uint32_t>(end),
                             static_cast<uint32_t>(format_.steps), static_cast<uint32_t>(capacity)};
  return queue.Launch(program, "Filter", grid, sweep, pass.encoded, encoded_, offsets_,
                      pass.progress, pass.lists);
}

}  // namespace clserve::knn
