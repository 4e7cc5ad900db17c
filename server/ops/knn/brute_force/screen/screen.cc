#include "server/ops/knn/brute_force/screen/screen.h"

#include <bit>
#include <cmath>

#include "kernels/knn/brute_force/screen/sweep.h"
#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/memory_budget.h"

namespace clserve::knn {
namespace {

// As in kernels/knn/brute_force/screen/fragments.cl, and tuned on an H100.
constexpr int64_t kWarpsInGroup = 4;
constexpr int64_t kMaxWarpSlice = 2048;
// Tuned on a Zen 3: a slice of points stays in the L2 cache while the queries pass over it.
constexpr size_t kCpuSliceBytes = 128 * kKiB;

// The positions in one unit of work: few enough to give about `wanted_units` units, and at most
// about `longest`.
int64_t SliceLength(int64_t positions, int64_t query_groups, int64_t wanted_units,
                    int64_t longest) {
  const int64_t slices = CeilDiv(wanted_units, query_groups);
  return RoundUp(std::clamp<int64_t>(positions / slices, 1, std::max<int64_t>(longest, 1)),
                 kScreenBlock);
}

}  // namespace

Program Screen::EncodeProgram(const Rows& rows) const {
  return rows.MakeProgram("knn/brute_force/screen/encode.cl").DefineType("CODE", format_.code);
}

absl::Status Screen::EncodePoints(CommandQueue& queue, const Rows& rows,
                                  std::optional<int64_t> first, int64_t count,
                                  const Buffer& largest_shift) const {
  // The last piece also fills the rest of the last block. The others end where a block does.
  const int64_t teams = RoundUp(rows.count, kScreenBlock);
  return queue.Launch(EncodeProgram(rows), "EncodePoints", TeamGrid(queue.facts(), teams),
                      rows.values, uint32_t{first.has_value()},
                      static_cast<uint32_t>(first.value_or(0)), static_cast<uint32_t>(count),
                      static_cast<uint32_t>(format_.width), static_cast<uint32_t>(format_.steps),
                      centre_, tolerance_, encoded_, offsets_, largest_shift);
}

absl::Status Screen::ShortenAndEncode(CommandQueue& queue, const Rows& rows, int64_t first,
                                      int64_t count, const Buffer& largest_shift) const {
  const size_t row_bytes = format_.width * space_.real_bytes();
  const double row_seconds = ShorteningSecondsPerRow(queue.facts(), space_, format_.width);
  // The short rows reuse the memory that plans reserve for samples of up to an eighth of the
  // points, which have been freed by now.
  const int64_t most =
      std::min<int64_t>({std::llround(kTileSeconds / row_seconds), count / 8,
                         static_cast<int64_t>(ScratchBytes(queue.facts()) / 2 / row_bytes)});
  const int64_t at_once = std::max(most - most % kScreenBlock, kScreenBlock);
  ASSIGN_OR_RETURN(const Buffer room, queue.Allocate(at_once * row_bytes));
  for (int64_t done = 0; done < rows.count; done += at_once) {
    if (done > 0) RETURN_IF_ERROR(queue.EndTile());
    ASSIGN_OR_RETURN(
        const Rows shortened,
        shortener_->Shorten(queue, rows, done, std::min(at_once, rows.count - done), room));
    RETURN_IF_ERROR(EncodePoints(queue, shortened, first + done, count, largest_shift));
  }
  return absl::OkStatus();
}

absl::StatusOr<Screen> Screen::Build(CommandQueue& queue, const Points& points,
                                     const ScreenFormat& format, const Frame& frame) {
  const Space& space = points.space();
  Screen screen(space, format);
  screen.tolerance_ =
      ToleranceOf(space, format, frame.extent, frame.shortener ? frame.shortener->error() : 0);
  screen.shortener_ = frame.shortener;
  screen.centre_ = frame.centre;
  // The kernels load one block beyond the end, though they never use it.
  const int64_t rows = RoundUp(points.count(), kScreenBlock);
  ASSIGN_OR_RETURN(screen.encoded_, queue.Allocate((rows + kScreenBlock) * format.row_bytes));
  ASSIGN_OR_RETURN(screen.offsets_, queue.Allocate((rows + kScreenBlock) * sizeof(float)));
  ASSIGN_OR_RETURN(const Buffer largest_shift, queue.Upload(std::vector<float>{0}));
  const auto encode = [&](std::optional<int64_t> first, const Rows& piece) {
    return format.shortened
               ? screen.ShortenAndEncode(queue, piece, first.value_or(0), points.count(),
                                         largest_shift)
               : screen.EncodePoints(queue, piece, first, points.count(), largest_shift);
  };
  RETURN_IF_ERROR(points.on_device() ? encode(std::nullopt, *points.on_device())
                                     : points.ForEachPiece(queue, encode));
  ASSIGN_OR_RETURN(const std::vector<float> shift, queue.Fetch<float>(largest_shift, 1));
  screen.tolerance_.shift = std::max<double>(screen.tolerance_.shift, shift[0]);
  return screen;
}

absl::StatusOr<Screen> Screen::Hiding(CommandQueue& queue, const Eligible* eligible,
                                      const Copies* copies, int64_t enough) const {
  // Integer margins leave no room for a lower offset. A point that passes all the same does no
  // harm.
  const uint32_t hiding = format_.coarse() ? std::bit_cast<uint32_t>(-2 * HIGHEST_INTEGER)
                                           : std::bit_cast<uint32_t>(-INFINITY);
  Screen screen = *this;
  ASSIGN_OR_RETURN(screen.offsets_, queue.Allocate(offsets_.size()));
  const auto hide = [&](const char* kernel, size_t count, const auto&... which) {
    return queue.Launch(Program("knn/brute_force/screen/hide.cl"), kernel,
                        ElementGrid(queue.facts(), count), which..., static_cast<uint32_t>(count),
                        hiding, screen.offsets_);
  };
  // A GPU suffers more from scattered writes than a CPU does.
  if (eligible != nullptr && eligible->share() < (queue.facts().is_cpu ? 0.4 : 0.85)) {
    RETURN_IF_ERROR(hide("CopyEligible", offsets_.size() / sizeof(uint32_t), eligible->bits,
                         offsets_, static_cast<uint32_t>(eligible->points)));
  } else {
    RETURN_IF_ERROR(queue.Copy(offsets_, 0, screen.offsets_, 0, offsets_.size()));
    if (eligible != nullptr)
      RETURN_IF_ERROR(hide("HideIneligible", eligible->points, eligible->bits));
  }
  if (copies != nullptr) {
    RETURN_IF_ERROR(hide("HideCopies", copies->earlier.size() / sizeof(uint32_t), copies->earlier,
                         static_cast<uint32_t>(enough)));
  }
  return screen;
}

absl::StatusOr<Pass> Screen::AllocatePass(CommandQueue& queue, int64_t count,
                                          int64_t capacity) const {
  Pass pass;
  if (shortener_) {
    ASSIGN_OR_RETURN(pass.shortened, queue.Allocate(count * format_.width * space_.real_bytes()));
  }
  ASSIGN_OR_RETURN(pass.encoded,
                   queue.Allocate(RoundUp(count, format_.query_panel) * format_.row_bytes));
  ASSIGN_OR_RETURN(pass.progress, queue.Allocate(count * sizeof(Progress)));
  ASSIGN_OR_RETURN(pass.lists, queue.Allocate(count * capacity * sizeof(uint32_t)));
  return pass;
}

absl::Status Screen::EncodeQueries(CommandQueue& queue, const SearchTask& task,
                                   const Pass& pass) const {
  const int64_t rows = RoundUp(pass.count, format_.query_panel);
  if (shortener_) {
    RETURN_IF_ERROR(
        shortener_->Shorten(queue, task.queries, pass.first, pass.count, pass.shortened).status());
  }
  return queue.Launch(EncodeProgram(task.queries), "EncodeQueries", TeamGrid(queue.facts(), rows),
                      shortener_ ? pass.shortened : task.queries.values, task.exact_queries,
                      static_cast<uint32_t>(pass.first), static_cast<uint32_t>(pass.count),
                      static_cast<uint32_t>(space_.d), static_cast<uint32_t>(format_.width),
                      static_cast<uint32_t>(format_.steps), centre_, tolerance_,
                      shortener_ ? shortener_->error() : 0.0, pass.encoded, pass.progress);
}

absl::Status Screen::Sweep(CommandQueue& queue, const Pass& pass, int64_t begin, int64_t end,
                           int64_t capacity) const {
  const DeviceFacts& facts = queue.facts();
  const int64_t groups = CeilDiv(pass.count, format_.query_group);
  const int64_t positions = end - begin;
  Program program(format_.fragments ? "knn/brute_force/screen/fragments.cl"
                                    : "knn/brute_force/screen/panels.cl");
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
  return queue.Launch(program, "Screen", grid, sweep, pass.encoded, encoded_, offsets_,
                      pass.progress, pass.lists);
}

}  // namespace clserve::knn
