#include "server/ops/knn/brute_force/shortening.h"

#include <bit>
#include <cmath>

#include "server/ops/knn/brute_force/round_costs.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/short_rows/principal_axes.h"

namespace clserve::knn {
namespace {

// With fewer points, a search spends little of its time in the screen.
constexpr int64_t kLeastShortenedPoints = 1 << 14;
// Looking for axes may find none, so it may take only this share of the searches' time.
constexpr double kLookingShare = 0.1;
// A quick test on this many rows comes first. If they fill more than this share of the dimensions,
// short rows would not help.
constexpr int64_t kGlancedRows = 64;
constexpr double kMostDirectionsFilled = 0.6;
constexpr int64_t kAxesSample = 4096;
// Short rows must be predicted to take at most this share of the time, since the sample is small.
constexpr double kClearlyFaster = 0.9;
// In the rounds that take most of the time, about this many more than k points lie within a query's
// bound.
constexpr double kSurplusWithinBound = 60;

int64_t AxesSampleSize(const DeviceFacts& facts, const Space& space) {
  return std::min<int64_t>(kAxesSample, ScratchBytes(facts) / 2 / space.row_bytes());
}

absl::StatusOr<std::vector<double>> SampleInFloat64(CommandQueue& queue, const Points& points,
                                                    int64_t count) {
  if (points.space().type == DataType::kFloat64) return points.ReadSample<double>(queue, count);
  ASSIGN_OR_RETURN(const std::vector<float> sample, points.ReadSample<float>(queue, count));
  return std::vector<double>(sample.begin(), sample.end());
}

// The formats of short rows whose screens are no larger than one of `replaced`, in order of width.
std::vector<ScreenFormat> ShortFormats(const DeviceFacts& facts, const Problem& problem,
                                       const ScreenFormat& replaced) {
  const Space& space = problem.space;
  std::vector<ScreenFormat> formats;
  for (int64_t width = kWidthStep; 4 * width <= 3 * space.d;
       width += std::max<int64_t>(kWidthStep, std::bit_floor<uint64_t>(width) / 4)) {
    for (const ScreenFormat& format : ScreenFormat::AllOfWidth(facts, space, width)) {
      if (problem.n * format.row_bytes + Axes::BytesFor(space.d, width) <=
          problem.n * replaced.row_bytes) {
        formats.push_back(format);
      }
    }
  }
  return formats;
}

// Estimates ShortScreen::blur for rows whose typical length is `length`.
double BlurOf(const Space& space, const ScreenFormat& format, double length) {
  const double peak = length * std::min(1.0, 3 / std::sqrt(static_cast<double>(format.width)));
  const Tolerance t = ToleranceOf(space, format, {.peak = peak});
  return 2 * (t.shift / (t.scale * length) + t.rounding) + std::sqrt(3 * t.accumulation);
}

}  // namespace

double LookingSeconds(const DeviceFacts& facts, const Space& space) {
  return AxesSeconds(AxesSampleSize(facts, space), space.d);
}

bool WorthLookingForAxes(const DeviceFacts& facts, const Problem& problem) {
  const Space& space = problem.space;
  const int64_t sample = AxesSampleSize(facts, space);
  if (problem.n < kLeastShortenedPoints || space.d < 2 * kWidthStep ||
      space.d > kMaxShortenedCoordinates || sample < PrincipalAxes::kLeastSample ||
      space.rule().screen == kProofOfBits || !CanScreen(facts, problem)) {
    return false;
  }
  const double pairs = static_cast<double>(problem.m) * static_cast<double>(problem.n);
  const ScreenFormat format = ScreenFormat::AllOfWidth(facts, space, space.d).front();
  return LookingSeconds(facts, space) <
         kLookingShare * pairs * RoundCosts(facts, problem).PairSeconds(format);
}

absl::StatusOr<std::optional<Shortening>> ChooseShortening(CommandQueue& queue,
                                                           const Points& points,
                                                           const Problem& problem,
                                                           std::span<const ScreenOption> screens,
                                                           int64_t queries) {
  const DeviceFacts& facts = queue.facts();
  const Space& space = problem.space;
  const std::vector<ScreenFormat> formats = ShortFormats(facts, problem, screens.front().format);
  if (formats.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const std::vector<double> glanced, SampleInFloat64(queue, points, kGlancedRows));
  if (DirectionsFilled(glanced, space.d) > kMostDirectionsFilled * static_cast<double>(space.d)) {
    return std::nullopt;
  }

  ASSIGN_OR_RETURN(std::vector<double> sample,
                   SampleInFloat64(queue, points, AxesSampleSize(facts, space)));
  const PrincipalAxes principal(std::move(sample), space.d,
                                space.rule().screen == kProofOfProducts);
  if (principal.length() == 0) return std::nullopt;
  RETURN_IF_ERROR(queue.EndTile());
  std::vector<ShortScreen> tried;
  tried.reserve(formats.size());
  for (const ScreenFormat& format : formats) {
    tried.push_back({format.width, BlurOf(space, format, principal.length())});
  }
  const double within = static_cast<double>(problem.k) + kSurplusWithinBound;
  const std::vector<double> inflations =
      principal.Inflations(tried, within / static_cast<double>(problem.n));

  const auto seconds_with = [&](const ScreenOption& screen) {
    const std::array built = {ScreenOption{screen.format, screen.inflation, /*built=*/true}};
    const double each = PlanSearch(facts, problem, built, /*may_scan=*/false).seconds;
    return each * static_cast<double>(queries) / static_cast<double>(problem.m) +
           (screen.built ? 0 : ScreenBuildSeconds(facts, space, problem.n, screen.format));
  };
  double to_beat = INFINITY;
  for (const ScreenOption& screen : screens) {
    to_beat = std::min(to_beat, kClearlyFaster * seconds_with(screen));
  }
  std::optional<Shortening> best;
  for (size_t i = 0; i < formats.size(); ++i) {
    const double seconds = seconds_with({formats[i], inflations[i]});
    if (seconds >= to_beat) continue;
    to_beat = seconds;
    best = {.format = formats[i], .inflation = inflations[i]};
  }
  if (!best) return best;
  best->axes = principal.Leading(best->format.width);
  return best->axes.error <= kMaxAxesError ? best : std::nullopt;
}

}  // namespace clserve::knn
