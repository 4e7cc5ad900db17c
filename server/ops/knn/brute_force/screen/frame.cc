#include "server/ops/knn/brute_force/screen/frame.h"

#include <cmath>
#include <numeric>

#include "server/ops/knn/brute_force/run_rounds.h"
#include "server/ops/knn/shares.h"
#include "server/ops/primitives/gather.h"

namespace clserve::knn {
namespace {

constexpr int64_t kSampleRows = 63;
// The gap is measured from this many rows, each to the nearest of one point in so many. A cluster
// much smaller than that is cheap to measure whole.
constexpr int64_t kProbeRows = 31;
constexpr int64_t kPointsPerProbed = 256;

// Quantiles are the same whatever the outliers.
template <typename Real>
Real QuantileOf(std::vector<Real>& values, double fraction) {
  const auto place = values.begin() + static_cast<size_t>(fraction * (values.size() - 1));
  std::nth_element(values.begin(), place, values.end());
  return *place;
}

template <typename Real>
Real LargestDifference(const Real* row, const Real* other, int64_t d) {
  Real largest = 0;
  for (int64_t j = 0; j < d; ++j) largest = std::max(largest, std::abs(row[j] - other[j]));
  return largest;
}

template <typename Real>
absl::Status MeasureGap(CommandQueue& queue, const Points& points, Spread& spread) {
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
  std::vector<Real> gaps;
  std::vector<Real> sums;
  for (const Real* row = pairs.data(); std::ssize(gaps) < kProbeRows; row += 2 * space.d) {
    const Real* other = row + space.d;
    gaps.push_back(LargestDifference(row, other, space.d));
    sums.push_back(std::inner_product(row, other, other, Real{0}, std::plus(),
                                      [](Real a, Real b) { return (a - b) * (a - b); }));
  }
  spread.gap = QuantileOf(gaps, 0.6);
  spread.near_sum = QuantileOf(sums, 0.6);
  return absl::OkStatus();
}

template <typename Real>
absl::StatusOr<Frame> ChooseFrameOf(CommandQueue& queue, const Points& points,
                                    const ScreenFormat& format) {
  const int64_t d = points.space().d;
  const bool distances = points.space().rule().screen == ScreenProof::kDistances;
  ASSIGN_OR_RETURN(const std::vector<Real> sample, points.ReadSample<Real>(queue, kSampleRows));
  // Moving the origin would change inner products.
  std::vector<Real> centre(d);
  std::vector<Real> column(kSampleRows);
  for (int64_t j = 0; distances && j < d; ++j) {
    for (int64_t i = 0; i < kSampleRows; ++i) column[i] = sample[i * d + j];
    centre[j] = QuantileOf(column, 0.5);
  }
  std::vector<Real> peaks;
  for (int64_t i = 0; i < kSampleRows; ++i) {
    peaks.push_back(LargestDifference(&sample[i * d], centre.data(), d));
  }
  std::erase(peaks, 0);

  Frame frame;
  if (!peaks.empty()) frame.spread.peak = QuantileOf(peaks, 0.9);
  if (distances && format.coarse()) RETURN_IF_ERROR(MeasureGap<Real>(queue, points, frame.spread));
  ASSIGN_OR_RETURN(frame.centre, queue.Upload(std::move(centre)));
  return frame;
}

}  // namespace

absl::StatusOr<Frame> ChooseFrame(CommandQueue& queue, const Points& points,
                                  const ScreenFormat& format) {
  return points.space().type == DataType::kFloat32 ? ChooseFrameOf<float>(queue, points, format)
                                                   : ChooseFrameOf<double>(queue, points, format);
}

}  // namespace clserve::knn
