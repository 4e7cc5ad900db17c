#include "server/ops/knn/space.h"

#include <bit>
#include <limits>

namespace clserve::knn {
namespace {

// Bisects the bit patterns of the finite sums, which are ordered as the sums are.
template <typename Real, typename Bits>
Real LargestSumWithin(Report report, double max_distance) {
  Bits within = 0;
  Bits beyond = std::bit_cast<Bits>(std::numeric_limits<Real>::infinity());
  while (beyond - within > 1) {
    const Bits middle = within + (beyond - within) / 2;
    (Reported(std::bit_cast<Real>(middle), report) <= max_distance ? within : beyond) = middle;
  }
  return std::bit_cast<Real>(within);
}

bool HoldsEveryValue(DataType real, DataType given) {
  return IsFloat(given) ? SizeOf(given) <= SizeOf(real) : SizeOf(given) < SizeOf(real);
}

}  // namespace

Space Space::Of(DataType given, int64_t d, Metric metric) {
  const bool single = HoldsEveryValue(DataType::kFloat32, given);
  return {single ? DataType::kFloat32 : DataType::kFloat64, d, metric};
}

bool Space::MayHaveResiduals(DataType given) const {
  return rule().of_differences && !rule().unit_length && !HoldsEveryValue(type, given);
}

double Space::LimitOfSums(std::optional<double> max_distance) const {
  if (!max_distance) return std::numeric_limits<double>::infinity();
  return type == DataType::kFloat32
             ? LargestSumWithin<float, uint32_t>(rule().report, *max_distance)
             : LargestSumWithin<double, uint64_t>(rule().report, *max_distance);
}

}  // namespace clserve::knn
