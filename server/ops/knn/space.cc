#include "server/ops/knn/space.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "common/arithmetic.h"

namespace clserve::knn {
namespace {

// The inverse of Reported, but for rounding.
double RoughSumOf(Report report, double distance) {
  if (report == kReportSum) return distance;
  if (report == kReportHalf) return 2 * distance;
  if (report == kReportRoot) return distance * distance;
  const double chord =
      2 * std::sin(distance * (report == kReportDegrees ? RADIANS_PER_DEGREE : 1) / 2);
  return chord * chord;
}

// Bisects the bit patterns of the finite sums, which are ordered as the sums are.
template <typename Real, typename Bits>
Real LargestSumWithin(Report report, double max_distance) {
  Bits within = 0;
  Bits beyond = std::bit_cast<Bits>(std::numeric_limits<Real>::infinity());
  const auto try_sum = [&](Bits bits) {
    if (bits <= within || bits >= beyond) return;
    (Reported(std::bit_cast<Real>(bits), report) <= max_distance ? within : beyond) = bits;
  };
  // Each of millions of queries may have a radius. A guess nearly always saves most of the steps.
  constexpr Bits kMargin = 8;
  const double rough = RoughSumOf(report, max_distance);
  if (rough < std::numeric_limits<Real>::max()) {
    const auto guess = std::bit_cast<Bits>(static_cast<Real>(std::fabs(rough)));
    try_sum(guess - std::min(guess, kMargin));
    try_sum(guess + kMargin);
  }
  while (beyond - within > 1) try_sum(within + (beyond - within) / 2);
  return std::bit_cast<Real>(within);
}

bool HoldsEveryValue(DataType real, DataType given) {
  return IsFloat(given) ? SizeOf(given) <= SizeOf(real) : SizeOf(given) < SizeOf(real);
}

// Whether float32 holds a box's length and half of it, so that wrapping into the box is exact.
bool IsFloat32Length(double length) {
  return length == 0 ||
         (length >= 2 * FLT_MIN && length <= FLT_MAX && static_cast<float>(length) == length);
}

Metric MetricOfPower(double p) {
  if (p == 1) return Metric::kManhattan;
  if (p == 2) return Metric::kEuclidean;
  // With a p this large, even the norm of 2^30 equal differences rounds to one of them.
  return p >= 0x1p60 ? Metric::kChebyshev : Metric::kMinkowski;
}

}  // namespace

Space Space::Of(DataType given, int64_t columns, const IndexOptions& options) {
  const bool single = HoldsEveryValue(DataType::kFloat32, given) &&
                      options.metric != Metric::kHaversine &&
                      std::ranges::all_of(options.box, IsFloat32Length);
  Space space{.type = single ? DataType::kFloat32 : DataType::kFloat64,
              .d = columns,
              .metric = options.metric,
              .p = options.p.value_or(2),
              .degrees = options.degrees};
  if (space.metric == Metric::kMinkowski) space.metric = MetricOfPower(space.p);
  if (space.rule().transform == Transform::kSphere) space.d = 3;
  if (space.rule().transform == Transform::kBits) space.d = CeilDiv<int64_t>(columns, 4);
  if (std::ranges::any_of(options.box, [](double length) { return length > 0; })) {
    std::vector<double> box = options.box;
    std::ranges::replace(box, 0.0, std::numeric_limits<double>::infinity());
    space.box = std::make_shared<const std::vector<double>>(std::move(box));
  }
  return space;
}

MetricRule Space::rule() const {
  MetricRule rule = RuleOf(metric);
  if (degrees) rule.report = kReportDegrees;
  if (box != nullptr) {
    rule.transform = Transform::kWrap;
    rule.screen = kNoProof;
  }
  return rule;
}

bool Space::MayHaveResiduals(DataType given) const {
  // With parameters a value is one float64, and integers that it cannot hold are refused.
  if (has_parameters() && type == DataType::kFloat64) return false;
  return RuleOf(metric).keeps_rows() && rule().of_differences() && !HoldsEveryValue(type, given);
}

size_t Space::CoordinateBytes(bool residuals) const {
  if (has_parameters()) return 2 * (residuals ? sizeof(double) : real_bytes()) + sizeof(double);
  return residuals ? 2 * sizeof(double) : 0;
}

Program Space::MakeProgram(std::string file) const {
  Program program(std::move(file));
  program.DefineType("REAL", type).Define("TERM", rule().term);
  if (has_parameters()) program.Define("HAS_PARAMETERS");
  if (box != nullptr) program.Define("PERIODIC");
  return program;
}

double Space::LimitOfSums(std::optional<double> max_distance) const {
  if (!max_distance) return std::numeric_limits<double>::infinity();
  return type == DataType::kFloat32
             ? LargestSumWithin<float, uint32_t>(rule().report, *max_distance)
             : LargestSumWithin<double, uint64_t>(rule().report, *max_distance);
}

}  // namespace clserve::knn
