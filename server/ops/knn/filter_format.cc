#include "server/ops/knn/filter_format.h"

#include <cmath>

#include "server/ops/knn/launch.h"

namespace clserve::knn {
namespace {

// Longer rows would leave integers too few bits, if their sums are not to overflow.
constexpr int64_t kMaxCoarseCoordinates = 4096;

FilterFormat FormatOf(const DeviceFacts& facts, const Space& space, DataType code) {
  const int64_t words = CeilDiv<int64_t>(space.d * SizeOf(code), 4);
  if (facts.tensor_cores == TensorCores::kNone) {
    const bool gpu = HasGpuShape(facts);
    return {code, false, words, words * sizeof(uint32_t), gpu ? 4 : 6, gpu ? 128 : 6};
  }
  int64_t steps = CeilDiv(words, 8);
  if (steps > kMaxHeldSteps) steps = RoundUp(steps, 2);
  return {code, true, steps, steps * 8 * sizeof(uint32_t), kFilterTile, kFilterTile};
}

}  // namespace

FilterFormat FilterFormat::Fine(const DeviceFacts& facts, const Space& space) {
  const bool plain = facts.tensor_cores == TensorCores::kNone;
  return FormatOf(facts, space, plain ? DataType::kFloat32 : DataType::kFloat16);
}

std::optional<FilterFormat> FilterFormat::Coarse(const DeviceFacts& facts, const Space& space) {
  const bool plain = facts.tensor_cores == TensorCores::kNone;
  if (space.inner_product() || space.d > kMaxCoarseCoordinates || (plain && HasGpuShape(facts))) {
    return std::nullopt;
  }
  const FilterFormat format = FormatOf(facts, space, plain ? DataType::kInt16 : DataType::kInt8);
  if (format.steps == Fine(facts, space).steps) return std::nullopt;
  return format;
}

// docs/knn.md derives each of the bounds. Any scale gives the right answer.
Tolerance ToleranceOf(const Space& space, const FilterFormat& format, double peak) {
  const auto d = static_cast<double>(space.d);
  const auto steps = static_cast<double>(format.steps);
  Tolerance tolerance{.rounding = 0x1p-22,
                      .sum_rounding = 1.01 * space.sum_rounding(),
                      .sum_underflow = 2 * (d + 16) * space.smallest_real()};
  // What the peak becomes. In float16 this leaves 8 bits of range above it and 22 below.
  double scaled_peak = 256;
  if (format.coarse()) {
    const bool narrow = format.code == DataType::kInt8;
    tolerance.integers = 1;
    tolerance.largest = narrow ? 127 : std::floor(std::sqrt(0x1p29 / d));
    tolerance.shift = std::sqrt(d / 12) + 0.3;
    tolerance.accumulation = 0x1p-40;
    scaled_peak = tolerance.largest / (narrow ? 1 : 2.5);
  } else if (format.fragments) {
    tolerance.largest = 65504;
    tolerance.rounding += 0x1p-11;
    tolerance.shift = 1.01 * 0x1p-14 * std::sqrt(d);
    tolerance.accumulation = 1.01 * (20 * steps + 1) * 0x1p-23;
  } else {
    tolerance.largest = 0x1p40;
    tolerance.shift = 1.01 * 0x1p-40 * std::sqrt(d);
    tolerance.accumulation = 1.01 * (steps + 2) * 0x1p-24;
  }
  if (peak > 0) {
    const bool single = space.type == DataType::kFloat32;
    const double widest = single ? 0x1p100 : 0x1p480;
    const double scale = std::clamp(scaled_peak / peak, 1 / widest, widest);
    // The kernels multiply in the search type.
    tolerance.scale = single ? static_cast<float>(scale) : scale;
  }
  return tolerance;
}

}  // namespace clserve::knn
