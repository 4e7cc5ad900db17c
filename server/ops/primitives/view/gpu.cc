#include "server/ops/primitives/view/gpu.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "common/arithmetic.h"

namespace clserve {
namespace {

static_assert(kMaxCarries == kMaxRank - 1);

// Measured on an H100. A work-item goes deeper only while each compute unit has enough of them.
constexpr int kViewGroupSize = 256;
constexpr int kViewUsualDepth = 8;
constexpr int kViewMaxDepth = 16;
constexpr int kViewItemsPerUnit = 4096;
// Keeps the positions past the end of a tile within 32 bits.
constexpr int64_t kViewMaxSpacing = (int64_t{1} << 30) / kViewMaxDepth;

// With s = ceil(log2(period)), ceil(2^(bits - 1 + s) / period) fits in `bits`, and its error is too
// small to change the quotient of any number below 2^(bits - 1).
Carry MakeCarry(uint64_t period, int64_t jump, int bits) {
  const auto shift = static_cast<uint64_t>(std::bit_width(period - 1) - 1);
  Carry carry = {.period = period, .jump = jump, .shift = shift};
  const __uint128_t power = __uint128_t{1} << (bits + carry.shift);
  carry.reciprocal = static_cast<uint64_t>((power + period - 1) / period);
  for (uint64_t digit = 0; digit < 16; digit += period) {
    carry.ramp += uint64_t{0x1111111111111111} << 4 * digit;
  }
  return carry;
}

// The repetition of whole packets that recurs most often, up to the depth of a work-item. Among
// equals it prefers one that keeps warps aligned, then the outermost, whose elements would have
// left the cache by their next use.
std::optional<Repetition> ChooseRepetition(const Packing& packing) {
  std::optional<Repetition> best;
  int64_t most = 1;
  for (const int64_t alignment : {32 * packing.lanes, packing.lanes}) {
    for (const auto [period, length] : packing.repetitions) {
      if (period > kViewMaxSpacing) continue;
      const int64_t spacing = RoundUp<int64_t>(32 * packing.lanes, std::lcm(period, alignment));
      const int64_t count = std::min<int64_t>(length / spacing, kViewMaxDepth);
      if (spacing > kViewMaxSpacing || count <= most) continue;
      best = {spacing, length};
      most = count;
    }
  }
  return best;
}

}  // namespace

GpuLaunch::GpuLaunch(const DeviceFacts& facts, int64_t elements, int64_t input_elements,
                     const Packing& packing)
    : index_bits_(std::max(elements, input_elements) <= INT32_MAX ? 32 : 64),
      elements_(elements),
      lanes_(packing.lanes),
      packets_(packing.packets),
      spacing_(kViewGroupSize * lanes_),
      depth_(packets_) {
  if (const std::optional<Repetition> repetition = ChooseRepetition(packing)) {
    spacing_ = repetition->period;
    const int64_t affordable = elements / lanes_ / kViewItemsPerUnit / facts.compute_units;
    // Going a little deeper pays if each element of the input is then read only once.
    const int64_t count = CeilDiv(repetition->length, spacing_);
    const int64_t wanted = count <= kViewMaxDepth ? count : kViewUsualDepth;
    depth_ = RoundUp(std::clamp<int64_t>(affordable, 1, wanted), packets_);
  }
}

Program GpuLaunch::MakeProgram(std::string file) const {
  return Program(std::move(file))
      .Define("INDEX_BITS", index_bits_)
      .Define("GROUP_SIZE", kViewGroupSize)
      .Define("LANES", lanes_)
      .Define("PACKETS", packets_);
}

GpuView GpuLaunch::MakeView(const View& view) const {
  const std::vector<Axis>& axes = view.axes;
  GpuView result = {.origin = view.origin,
                    .step = axes.back().stride,
                    .repeat = MakeCarry(RepeatLength(view, spacing_), 0, index_bits_)};
  int64_t period = 1;
  for (size_t i = axes.size() - 1; i > 0; --i) {
    period *= axes[i].size;
    const int64_t jump = axes[i - 1].stride - axes[i].size * axes[i].stride;
    result.carry[result.carries++] = MakeCarry(period, jump, index_bits_);
  }
  return result;
}

absl::Status GpuLaunch::Run(CommandQueue& queue,
                            absl::FunctionRef<absl::Status(Grid, const GpuTile&)> launch) const {
  const Carry spacing = MakeCarry(spacing_, (depth_ - 1) * spacing_, index_bits_);
  return ForEachTile(queue, elements_, 1, [&](int64_t begin, int64_t end) {
    const size_t items = CeilDiv(end - begin, depth_ * spacing_) * (spacing_ / lanes_);
    return launch({CeilDiv(items, kViewGroupSize), kViewGroupSize}, {begin, end, depth_, spacing});
  });
}

}  // namespace clserve
