#include "server/ops/knn/brute_force/screen/format.h"

#include <cmath>
#include <limits>

#include "kernels/knn/brute_force/screen/sweep.h"
#include "server/ops/primitives/grids.h"

namespace clserve::knn {
namespace {

// Longer rows would leave integers too few bits, if their sums are not to overflow.
constexpr int64_t kMaxCoarseCoordinates = 4096;
// Longer rows take so long to multiply that adding their offsets costs next to nothing.
constexpr int64_t kMaxSortedSteps = 8;
// Shorter rows nearly always go to the tree, so sorting them would not repay its memory.
constexpr int64_t kLeastSortedCoordinates = 8;
// Up to this size, float32 holds a coordinate to a fraction of one integer step.
constexpr double kWidestFolded = 0x1p20;
// With folding, a query's first bound is this many times Extent::near_sum. That is beyond most
// neighbours, and short of where other clusters fold to.
constexpr double kNearSums = 6;

// A difference from a query with residuals is rounded up to twice more, and then squared.
constexpr double kResidualRoundings = 4;

bool OfProducts(const Space& space) { return space.rule().screen == kProofOfProducts; }

ScreenFormat FormatOf(const DeviceFacts& facts, const Space& space, DataType code) {
  const int64_t words = CeilDiv<int64_t>(space.d * SizeOf(code), 4);
  if (facts.tensor_cores == TensorCores::kNone) {
    const bool gpu = HasGpuShape(facts);
    return {code, false, words, words * sizeof(uint32_t), gpu ? 4 : 6, gpu ? 128 : 6, space.d};
  }
  int64_t steps = CeilDiv(words, 8);
  if (steps > kMaxHeldSteps) steps = RoundUp(steps, 2);
  ScreenFormat format{code,         true,         steps,  steps * 8 * sizeof(uint32_t),
                      kScreenBlock, kScreenBlock, space.d};
  format.sorted = facts.has_warpgroups && steps <= kMaxSortedSteps &&
                  (space.d >= kLeastSortedCoordinates || code == DataType::kUint32);
  return format;
}

// The size that Extent::peak is scaled to, where `largest` is the largest code. Int8 has no bits to
// spare for outliers, unless clamping them would spoil a product.
double ScaledPeak(const Space& space, const ScreenFormat& format, double largest) {
  if (format.code == DataType::kInt8) return OfProducts(space) ? largest / 1.3 : largest;
  if (format.code == DataType::kInt16) return largest / 2.5;
  // In float16 this leaves 8 bits of range above it and 22 below.
  return 256;
}

// Fits the data into the range of the codes, or only a neighbourhood if folding takes care of the
// rest. Any choice gives the right answer.
void ChooseScale(const Space& space, const ScreenFormat& format, const Extent& extent,
                 Tolerance& t) {
  double scale = ScaledPeak(space, format, t.largest) / extent.peak;
  if (extent.gap > 0) {
    // At this size, rounding blurs a gap about as much as folding shortens it.
    const double scaled_gap = format.code == DataType::kInt8 ? 40 : 128;
    const double folded = std::min(scaled_gap / extent.gap, kWidestFolded / 2 / extent.peak);
    if (folded > 1.5 * scale) {
      scale = folded;
      t.widest = kWidestFolded;
      if (extent.near_sum > 0) t.first_bound = kNearSums * extent.near_sum;
    }
  }
  const bool single = space.type == DataType::kFloat32;
  const double extreme = single ? 0x1p100 : 0x1p480;
  // What underflows in a short row must stay negligible when it is scaled.
  const double for_short_rows = single ? 0x1p40 : 0x1p400;
  scale = std::clamp(scale, 1 / extreme, format.shortened ? for_short_rows : extreme);
  // The kernels multiply in the search type.
  t.scale = single ? static_cast<float>(scale) : scale;
}

}  // namespace

int64_t ScreenFormat::RoundEndFrom(int64_t position) const {
  return RoundUp(position, sorted && position > SORTED_WINDOW ? SORTED_WINDOW : kScreenBlock);
}

ScreenFormat ScreenFormat::Fine(const DeviceFacts& facts, const Space& space) {
  if (space.rule().screen == kProofOfBits) return FormatOf(facts, space, DataType::kUint32);
  const bool plain = facts.tensor_cores == TensorCores::kNone;
  return FormatOf(facts, space, plain ? DataType::kFloat32 : DataType::kFloat16);
}

std::optional<ScreenFormat> ScreenFormat::Coarse(const DeviceFacts& facts, const Space& space) {
  const bool plain = facts.tensor_cores == TensorCores::kNone;
  if (space.d > kMaxCoarseCoordinates || space.rule().screen == kProofOfBits) return std::nullopt;
  const ScreenFormat format = FormatOf(facts, space, plain ? DataType::kInt16 : DataType::kInt8);
  if (format.steps == Fine(facts, space).steps) return std::nullopt;
  return format;
}

std::vector<ScreenFormat> ScreenFormat::AllOfWidth(const DeviceFacts& facts, const Space& space,
                                                   int64_t width) {
  Space encoded = space;
  encoded.d = width;
  std::vector<ScreenFormat> formats;
  if (const std::optional<ScreenFormat> coarse = Coarse(facts, encoded)) formats.push_back(*coarse);
  formats.push_back(Fine(facts, encoded));
  for (ScreenFormat& format : formats) format.shortened = width < space.d;
  return formats;
}

// docs/internals/brute-force.md derives each of the bounds.
Tolerance ToleranceOf(const Space& space, const ScreenFormat& format, const Extent& extent,
                      double axes_error) {
  const auto d = static_cast<double>(format.width);
  const auto steps = static_cast<double>(format.steps);
  Tolerance t{.scale = 1,
              .rounding = 0x1p-22,
              .sum_rounding = 1.01 * (space.sum_rounding() + kResidualRoundings * space.roundoff()),
              .sum_underflow = 2 * static_cast<double>(space.d + 16) * space.smallest_real(),
              .query_length = 1024,
              .first_bound = std::numeric_limits<double>::infinity(),
              .proof = space.rule().screen,
              .integers = format.has_integer_scores()};
  // The product of bits has no error.
  if (t.proof == kProofOfBits) return t;
  if (format.coarse()) {
    t.largest = format.code == DataType::kInt8 ? 127 : std::floor(std::sqrt(0x1p29 / d));
    t.shift = OfProducts(space) ? 0.505 * std::sqrt(d) : std::sqrt(d / 12) + 0.3;
    t.accumulation = 0x1p-40;
    t.query_length = t.largest * std::sqrt(d) / 3;
  } else if (format.fragments) {
    t.largest = 65504;
    t.rounding += 0x1p-11;
    t.shift = 1.01 * 0x1p-14 * std::sqrt(d);
    t.accumulation = 1.01 * (20 * steps + 1) * 0x1p-23;
  } else {
    t.largest = 0x1p40;
    t.shift = 1.01 * 0x1p-40 * std::sqrt(d);
    t.accumulation = 1.01 * (steps + 2) * 0x1p-24;
  }
  t.sum_rounding += 2 * axes_error;
  t.widest = t.largest;
  if (extent.peak > 0) ChooseScale(space, format, extent, t);
  return t;
}

}  // namespace clserve::knn
