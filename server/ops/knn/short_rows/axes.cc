#include "server/ops/knn/short_rows/axes.h"

#include <algorithm>

namespace clserve::knn {
namespace {

// kernels/knn/shorten.cl says what a band is.
constexpr int64_t kCpuBandRows = 4;
constexpr int64_t kGpuBandRows = 8;
constexpr int64_t kGpuGroupSize = 256;
// With more bands, a work-group's stretch of a row would be too short to load well.
constexpr int64_t kMostBandsInGroup = 32;
static_assert(kMaxShortenedCoordinates <= 4 * kGpuGroupSize);

}  // namespace

absl::StatusOr<RowShortener> RowShortener::Upload(CommandQueue& queue, const Axes& axes) {
  RowShortener shortener;
  shortener.width_ = axes.width;
  shortener.error_ = axes.error;
  ASSIGN_OR_RETURN(shortener.centre_, queue.Upload(axes.centre));
  ASSIGN_OR_RETURN(shortener.basis_, queue.Upload(axes.basis));
  return shortener;
}

absl::StatusOr<Rows> RowShortener::Shorten(CommandQueue& queue, const Rows& rows, int64_t first,
                                           int64_t count, const Buffer& target) const {
  const auto launch = [&](const Program& program, Grid grid, const auto&... rest) {
    return queue.Launch(program, "ShortenRows", grid, rows.values, static_cast<uint32_t>(first),
                        static_cast<uint32_t>(count), static_cast<uint32_t>(rows.space.d),
                        static_cast<uint32_t>(width_), centre_, basis_, target, rest...);
  };
  if (HasGpuShape(queue.facts())) {
    // A few rows are spread over all the compute units.
    const int64_t bands = std::min({kGpuGroupSize / (width_ / 4), kMostBandsInGroup,
                                    CeilDiv(count, kGpuBandRows * queue.facts().compute_units)});
    Program program = rows.MakeProgram("knn/shorten_gpu.cl");
    program.Define("BAND_ROWS", kGpuBandRows).Define("GROUP_SIZE", kGpuGroupSize);
    RETURN_IF_ERROR(launch(program, {CeilDiv<size_t>(count, bands * kGpuBandRows), kGpuGroupSize},
                           static_cast<uint32_t>(bands)));
  } else {
    RETURN_IF_ERROR(launch(rows.MakeProgram("knn/shorten_cpu.cl").Define("BAND_ROWS", kCpuBandRows),
                           {CeilDiv<size_t>(count, kCpuBandRows), 1}));
  }
  return Rows(ShortSpace(rows.space, width_), count, target);
}

absl::StatusOr<Rows> RowShortener::Shorten(CommandQueue& queue, const Rows& rows) const {
  ASSIGN_OR_RETURN(const Buffer target,
                   queue.Allocate(rows.count * width_ * rows.space.real_bytes()));
  return Shorten(queue, rows, 0, rows.count, target);
}

}  // namespace clserve::knn
