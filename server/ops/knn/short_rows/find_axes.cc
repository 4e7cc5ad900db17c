#include "server/ops/knn/short_rows/find_axes.h"

#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/memory_budget.h"

namespace clserve::knn {
namespace {

// With fewer points, a search spends little of its time on what short rows would save.
constexpr int64_t kLeastShortenedPoints = 1 << 14;
// A quick test on this many rows comes first. If they fill more than this share of the dimensions,
// short rows would not help.
constexpr int64_t kGlancedRows = 64;
constexpr double kMostDirectionsFilled = 0.6;
constexpr int64_t kAxesSample = 4096;

int64_t AxesSampleSize(const DeviceFacts& facts, const Space& space) {
  return std::min<int64_t>(kAxesSample, ScratchBytes(facts) / 2 / space.row_bytes());
}

absl::StatusOr<std::vector<double>> SampleInFloat64(CommandQueue& queue, const Points& points,
                                                    int64_t count) {
  if (points.space().type == DataType::kFloat64) return points.ReadSample<double>(queue, count);
  ASSIGN_OR_RETURN(const std::vector<float> sample, points.ReadSample<float>(queue, count));
  return std::vector<double>(sample.begin(), sample.end());
}

}  // namespace

bool MayLookForAxes(const DeviceFacts& facts, const Space& space, int64_t n) {
  return n >= kLeastShortenedPoints && space.d >= 2 * kWidthStep &&
         space.d <= kMaxShortenedCoordinates &&
         AxesSampleSize(facts, space) >= PrincipalAxes::kLeastSample;
}

double LookingSeconds(const DeviceFacts& facts, const Space& space) {
  return AxesSeconds(AxesSampleSize(facts, space), space.d);
}

absl::StatusOr<std::optional<PrincipalAxes>> LookForAxes(CommandQueue& queue, const Points& points,
                                                         double most_directions) {
  const Space& space = points.space();
  ASSIGN_OR_RETURN(const std::vector<double> glanced, SampleInFloat64(queue, points, kGlancedRows));
  if (DirectionsFilled(glanced, space.d) >
      std::min(most_directions, kMostDirectionsFilled * static_cast<double>(space.d))) {
    return std::nullopt;
  }
  ASSIGN_OR_RETURN(std::vector<double> sample,
                   SampleInFloat64(queue, points, AxesSampleSize(queue.facts(), space)));
  PrincipalAxes principal(std::move(sample), space.d, space.rule().screen == kProofOfProducts);
  if (principal.length() == 0) return std::nullopt;
  return principal;
}

}  // namespace clserve::knn
