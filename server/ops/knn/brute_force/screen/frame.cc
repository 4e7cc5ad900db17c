#include "server/ops/knn/brute_force/screen/frame.h"

#include <cmath>
#include <numeric>

#include "server/ops/knn/brute_force/run_rounds.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/short_rows/quantile.h"
#include "server/ops/primitives/gather.h"

namespace clserve::knn {
namespace {

constexpr int64_t kSampleRows = 63;
// The gap between neighbours is measured from kProbeRows rows, each to its nearest in a sample of
// one point in kPointsPerProbed. That misses much smaller clusters, but those are cheap to measure
// whole.
constexpr int64_t kProbeRows = 31;
constexpr int64_t kPointsPerProbed = 256;

// Brings `rows`, which are in the search type, to the host, shortened if the frame says so. Waits
// for the queue.
template <typename Real>
absl::StatusOr<std::vector<Real>> ReadAsScreened(CommandQueue& queue, const Frame& frame,
                                                 Rows rows) {
  if (frame.shortener) {
    ASSIGN_OR_RETURN(rows, frame.shortener->Shorten(queue, rows));
  }
  return queue.Fetch<Real>(rows.values, rows.count * rows.space.d);
}

template <typename Real>
Real LargestDifference(const Real* row, const Real* other, int64_t d) {
  Real largest = 0;
  for (int64_t j = 0; j < d; ++j) largest = std::max(largest, std::abs(row[j] - other[j]));
  return largest;
}

// Sets the `gap` and the `near_sum` of the frame's extent, unless there are too few points.
template <typename Real>
absl::Status MeasureGap(CommandQueue& queue, const Points& points, Frame& frame) {
  const Space& space = points.space();
  const int64_t fitting = ScratchBytes(queue.facts()) / 2 / space.row_bytes();
  const int64_t count = std::min(points.count() / kPointsPerProbed, fitting);
  if (count < kProbeRows) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Rows sample, points.Sample(queue, count));
  // Each probe finds itself and its neighbour.
  SearchTask task{.queries = {space, kProbeRows, sample.values}, .k = 2};
  RETURN_IF_ERROR(task.AllocateResults(queue));
  RETURN_IF_ERROR(RunScan(queue, sample, task));
  ASSIGN_OR_RETURN(const Buffer packed, GatherRows(queue, sample.values, space.row_bytes(),
                                                   {task.rows, 0, 2 * kProbeRows}));
  ASSIGN_OR_RETURN(const std::vector<Real> pairs,
                   queue.Fetch<Real>(packed, 2 * kProbeRows * space.d));
  std::vector<Real> screened = pairs;
  if (frame.shortener) {
    ASSIGN_OR_RETURN(screened, ReadAsScreened<Real>(queue, frame, {space, 2 * kProbeRows, packed}));
  }
  const int64_t width = std::ssize(screened) / (2 * kProbeRows);
  std::vector<Real> gaps;
  std::vector<Real> sums;
  for (int64_t i = 0; i < 2 * kProbeRows; i += 2) {
    gaps.push_back(LargestDifference(&screened[i * width], &screened[(i + 1) * width], width));
    const Real* row = &pairs[i * space.d];
    const Real* other = row + space.d;
    sums.push_back(std::inner_product(row, other, other, Real{0}, std::plus(),
                                      [](Real a, Real b) { return (a - b) * (a - b); }));
  }
  frame.extent.gap = QuantileOf(gaps, 0.6);
  frame.extent.near_sum = QuantileOf(sums, 0.6);
  return absl::OkStatus();
}

template <typename Real>
absl::StatusOr<Frame> ChooseFrameOf(CommandQueue& queue, const Points& points,
                                    const ScreenFormat& format, const Axes* axes) {
  Frame frame;
  if (axes != nullptr) {
    ASSIGN_OR_RETURN(frame.shortener, RowShortener::Upload(queue, *axes));
  }
  const int64_t d = format.width;
  const bool distances = points.space().rule().screen == kProofOfDistances;
  ASSIGN_OR_RETURN(const Rows rows, points.Sample(queue, kSampleRows));
  ASSIGN_OR_RETURN(const std::vector<Real> sample, ReadAsScreened<Real>(queue, frame, rows));
  // Moving the origin would change inner products.
  std::vector<Real> centre = distances ? MediansOf(sample, d) : std::vector<Real>(d);
  std::vector<Real> peaks;
  for (int64_t i = 0; i < kSampleRows; ++i) {
    peaks.push_back(LargestDifference(&sample[i * d], centre.data(), d));
  }
  std::erase(peaks, 0);

  if (!peaks.empty()) frame.extent.peak = QuantileOf(peaks, 0.9);
  if (distances && format.coarse()) RETURN_IF_ERROR(MeasureGap<Real>(queue, points, frame));
  ASSIGN_OR_RETURN(frame.centre, queue.Upload(std::move(centre)));
  return frame;
}

}  // namespace

absl::StatusOr<Frame> ChooseFrame(CommandQueue& queue, const Points& points,
                                  const ScreenFormat& format, const Axes* axes) {
  // Bits are neither centred nor scaled.
  if (points.space().rule().screen == kProofOfBits) return Frame{};
  return points.space().type == DataType::kFloat32
             ? ChooseFrameOf<float>(queue, points, format, axes)
             : ChooseFrameOf<double>(queue, points, format, axes);
}

}  // namespace clserve::knn
