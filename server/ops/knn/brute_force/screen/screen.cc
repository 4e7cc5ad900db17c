#include "server/ops/knn/brute_force/screen/screen.h"

#include <bit>
#include <cmath>

#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/memory_budget.h"

namespace clserve::knn {

absl::StatusOr<Pass> AllocateLists(CommandQueue& queue, int64_t count, int64_t capacity) {
  Pass pass;
  ASSIGN_OR_RETURN(pass.progress, queue.Allocate(count * sizeof(Progress)));
  ASSIGN_OR_RETURN(pass.lists, queue.Allocate(count * capacity * sizeof(uint32_t)));
  return pass;
}

Program Screen::EncodeProgram(const Rows& rows) const {
  return rows.MakeProgram("knn/brute_force/screen/encode.cl")
      .DefineType("CODE", format_.code)
      .Define("SHORT_ROWS", format_.shortened ? 1 : 0);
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

absl::Status Screen::SortWindows(CommandQueue& queue, int64_t slots) {
  ASSIGN_OR_RETURN(moves_, queue.Allocate(offsets_.size()));
  // The kernel sorts with the Neighbour of float32, whatever the search type.
  Program program = Space{}.MakeProgram("knn/brute_force/screen/sort_windows.cl");
  return queue.Launch(program.DefineType("CODE", format_.code), "SortWindows",
                      {CeilDiv<size_t>(slots, SORTED_WINDOW), 256}, static_cast<uint32_t>(slots),
                      static_cast<uint32_t>(format_.steps), encoded_, offsets_, moves_);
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
  if (format.sorted) RETURN_IF_ERROR(screen.SortWindows(queue, rows));
  ASSIGN_OR_RETURN(const std::vector<float> shift, queue.Fetch<float>(largest_shift, 1));
  screen.tolerance_.shift = std::max<double>(screen.tolerance_.shift, shift[0]);
  return screen;
}

absl::StatusOr<Screen> Screen::Hiding(CommandQueue& queue, const Eligible* eligible,
                                      const Copies* copies, int64_t enough) const {
  // Integer scores leave no room for a lower offset. A point that passes all the same does no
  // harm.
  const uint32_t hiding = format_.has_integer_scores()
                              ? std::bit_cast<uint32_t>(-2 * HIGHEST_INTEGER)
                              : std::bit_cast<uint32_t>(-INFINITY);
  Screen screen = *this;
  screen.hides_ = true;
  ASSIGN_OR_RETURN(screen.offsets_, queue.Allocate(offsets_.size()));
  const auto hide = [&](const char* kernel, size_t count, const auto&... which) {
    return queue.Launch(Program("knn/brute_force/screen/hide.cl"), kernel,
                        ElementGrid(queue.facts(), count), which..., static_cast<uint32_t>(count),
                        hiding, moves_, screen.offsets_);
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
  ASSIGN_OR_RETURN(Pass pass, AllocateLists(queue, count, capacity));
  if (shortener_) {
    ASSIGN_OR_RETURN(pass.shortened, queue.Allocate(count * format_.width * space_.real_bytes()));
  }
  ASSIGN_OR_RETURN(pass.encoded,
                   queue.Allocate(RoundUp(count, format_.query_panel) * format_.row_bytes));
  return pass;
}

absl::Status Screen::EncodeQueries(CommandQueue& queue, const SearchTask& task,
                                   const Pass& pass) const {
  const int64_t rows = RoundUp(pass.count, format_.query_panel);
  if (shortener_) {
    RETURN_IF_ERROR(
        shortener_->Shorten(queue, task.queries, pass.first, pass.count, pass.shortened).status());
  }
  return queue.Launch(task.ReadingQueries(EncodeProgram(task.queries)), "EncodeQueries",
                      TeamGrid(queue.facts(), rows),
                      shortener_ ? pass.shortened : task.queries.values, task.exact_queries,
                      static_cast<uint32_t>(pass.first), static_cast<uint32_t>(pass.count),
                      static_cast<uint32_t>(space_.d), static_cast<uint32_t>(format_.width),
                      static_cast<uint32_t>(format_.steps), centre_, tolerance_,
                      shortener_ ? shortener_->error() : 0.0, pass.encoded, pass.progress);
}

absl::Status Screen::Sweep(CommandQueue& queue, const Pass& pass, int64_t begin, int64_t end,
                           int64_t capacity) const {
  return Launch(queue, pass,
                PlanSweep(queue.facts(), format_, pass.count, begin, end, capacity, hides_));
}

absl::Status Screen::Scout(CommandQueue& queue, const Pass& pass, int64_t end,
                           int64_t capacity) const {
  return Launch(queue, pass, PlanScouting(queue.facts(), format_, pass.count, end, capacity));
}

absl::Status Screen::SweepOnce(CommandQueue& queue, const SearchTask& task, const Pass& pass,
                               int64_t count, int64_t capacity, const Buffer& tally) const {
  const SingleSweepArguments arguments{.tolerance = tolerance_,
                                       .limit = task.limit,
                                       .first_query = static_cast<uint32_t>(pass.first),
                                       .queries = static_cast<uint32_t>(pass.count),
                                       .point_count = static_cast<uint32_t>(count),
                                       .d = static_cast<uint32_t>(space_.d),
                                       .k = static_cast<uint32_t>(task.k),
                                       .capacity = static_cast<uint32_t>(capacity)};
  const auto [program, grid] =
      SingleSweepLaunch(queue.facts(), format_, task.queries, pass.count, count, task.k);
  return queue.Launch(program, "SweepOnce", grid, arguments, task.queries.values, task.limits,
                      centre_, pass.encoded, encoded_, offsets_, moves_, pass.progress, pass.lists,
                      tally);
}

absl::Status Screen::Launch(CommandQueue& queue, const Pass& pass,
                            const SweepLaunch& launch) const {
  return queue.Launch(launch.program, "Screen", launch.grid, launch.arguments, pass.encoded,
                      encoded_, offsets_, moves_, pass.progress, pass.lists, pass.scores);
}

}  // namespace clserve::knn
