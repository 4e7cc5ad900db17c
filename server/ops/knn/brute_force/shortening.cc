#include "server/ops/knn/brute_force/shortening.h"

#include <bit>
#include <cmath>

#include "server/ops/knn/brute_force/round_costs.h"

namespace clserve::knn {
namespace {

// Looking for axes may find none, so it may take only this share of the searches' time.
constexpr double kLookingShare = 0.1;
// Short rows must be predicted to take at most this share of the time, since the sample is small.
constexpr double kClearlyFaster = 0.9;
// In the rounds that take most of the time, about this many more than k points lie within a query's
// bound.
constexpr double kSurplusWithinBound = 60;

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

bool WorthLookingForAxes(const DeviceFacts& facts, const Problem& problem) {
  const Space& space = problem.space;
  if (!MayLookForAxes(facts, space, problem.n) || space.rule().screen == kProofOfBits ||
      !CanScreen(facts, problem)) {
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
  ASSIGN_OR_RETURN(const std::optional<PrincipalAxes> principal, LookForAxes(queue, points));
  if (!principal) return std::nullopt;
  RETURN_IF_ERROR(queue.EndTile());
  std::vector<ShortScreen> tried;
  tried.reserve(formats.size());
  for (const ScreenFormat& format : formats) {
    tried.push_back({format.width, BlurOf(space, format, principal->length())});
  }
  const double within = static_cast<double>(problem.k) + kSurplusWithinBound;
  const std::vector<double> inflations =
      principal->Inflations(tried, within / static_cast<double>(problem.n));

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
  best->axes = principal->Leading(best->format.width);
  return best->axes.error <= kMaxAxesError ? best : std::nullopt;
}

}  // namespace clserve::knn
