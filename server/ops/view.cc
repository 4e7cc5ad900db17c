#include "server/ops/view.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "common/arithmetic.h"

namespace clserve {
namespace {

// Measured on an H100. A work-item goes deeper only while each compute unit has enough of them.
constexpr int kViewGroupSize = 256;
constexpr int kViewUsualDepth = 8;
constexpr int kViewMaxDepth = 16;
constexpr int kViewItemsPerUnit = 4096;
// Keeps the positions past the end of a tile within 32 bits.
constexpr int64_t kViewMaxSpacing = (int64_t{1} << 30) / kViewMaxDepth;

// Measured on PoCL with two Zen 3 cores. A block is a whole number of vectors, and of pixels of 1
// to 6 channels.
constexpr int64_t kViewCpuBlock = 1920;
constexpr int64_t kViewCpuDepth = 64;

// In elements: some milliseconds of work, and a whole number of packets.
constexpr int64_t kViewCpuTile = 256 * kViewCpuDepth * kViewCpuBlock;
constexpr int64_t kViewGpuTile = int64_t{1} << 31;

// With s = ceil(log2(period)), ceil(2^(bits - 1 + s) / period) fits in `bits`, and its error is too
// small to change the quotient of any number below 2^(bits - 1).
Carry MakeCarry(uint64_t period, int64_t jump, int bits) {
  Carry carry = {.period = period, .jump = jump, .shift = std::bit_width(period - 1) - 1};
  const __uint128_t power = __uint128_t{1} << (bits + carry.shift);
  carry.reciprocal = static_cast<uint64_t>((power + period - 1) / period);
  for (uint64_t digit = 0; digit < 16; digit += period) {
    carry.ramp += uint64_t{0x1111111111111111} << 4 * digit;
  }
  return carry;
}

// An axis of stride 0: over `length` positions, the elements recur every `period`.
struct Repetition {
  int64_t period;
  int64_t length;
};

// Outermost first.
std::vector<Repetition> FindRepetitions(std::span<const Axis> axes, int64_t elements) {
  std::vector<Repetition> repetitions;
  for (const Axis& axis : axes) {
    if (axis.stride == 0)
      repetitions.push_back({.period = elements / axis.size, .length = elements});
    elements /= axis.size;
  }
  return repetitions;
}

// The repetition of whole packets that recurs most often, up to the depth of a work-item. Among
// equals it prefers one that keeps warps aligned, then the outermost, whose elements would have
// left the cache by their next use.
std::optional<Repetition> ChooseRepetition(const Packing& packing, int64_t elements) {
  std::optional<Repetition> best;
  int64_t most = 1;
  for (const int64_t alignment : {32 * packing.lanes, packing.lanes}) {
    for (const auto [period, length] : FindRepetitions(packing.broadcast, elements)) {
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

std::vector<Axis> DenseAxes(const Shape& shape) {
  std::vector<Axis> axes(shape.size());
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    axes[i] = {shape[i], stride};
    stride *= shape[i];
  }
  return axes;
}

std::vector<Axis> CollapseAxes(const std::vector<Axis>& axes) {
  std::vector<Axis> collapsed;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (!collapsed.empty() && collapsed.back().stride == axis.size * axis.stride) {
      collapsed.back() = {collapsed.back().size * axis.size, axis.stride};
    } else {
      collapsed.push_back(axis);
    }
  }
  if (collapsed.empty()) collapsed.push_back({.size = 1, .stride = 1});
  return collapsed;
}

ViewLaunch::ViewLaunch(const DeviceFacts& facts, int64_t elements, int64_t input_elements,
                       Packing packing)
    : gpu_shape_(facts.shape == LaunchShape::kGpu),
      index_bits_(gpu_shape_ && std::max(elements, input_elements) <= INT32_MAX ? 32 : 64),
      elements_(elements),
      lanes_(packing.lanes),
      packets_(packing.packets),
      spacing_(gpu_shape_ ? kViewGroupSize * lanes_ : kViewCpuBlock),
      depth_(gpu_shape_ ? packets_ : kViewCpuDepth) {
  if (!gpu_shape_) return;
  if (const std::optional<Repetition> repetition = ChooseRepetition(packing, elements)) {
    spacing_ = repetition->period;
    const int64_t affordable = elements / lanes_ / kViewItemsPerUnit / facts.compute_units;
    // Going a little deeper pays if each element of the input is then read only once.
    const int64_t count = CeilDiv(repetition->length, spacing_);
    const int64_t wanted = count <= kViewMaxDepth ? count : kViewUsualDepth;
    depth_ = RoundUp(std::clamp<int64_t>(affordable, 1, wanted), packets_);
  }
}

Program ViewLaunch::MakeProgram(absl::string_view folder) const {
  Program program(absl::StrCat(folder, gpu_shape_ ? "/gpu.cl" : "/cpu.cl"));
  program.Define("INDEX_BITS", index_bits_);
  if (!gpu_shape_) return program.Define("BLOCK", kViewCpuBlock);
  return program.Define("GROUP_SIZE", kViewGroupSize)
      .Define("LANES", lanes_)
      .Define("PACKETS", packets_);
}

View ViewLaunch::MakeView(int64_t origin, const std::vector<Axis>& axes) const {
  View view = {.origin = origin, .step = axes.back().stride};
  int64_t period = 1;
  for (size_t i = axes.size() - 1; i > 0; --i) {
    period *= axes[i].size;
    const int64_t jump = axes[i - 1].stride - axes[i].size * axes[i].stride;
    view.carry[view.carries++] = MakeCarry(period, jump, index_bits_);
  }
  int64_t length = 2;  // Shorter than any spacing.
  for (const Repetition& repetition : FindRepetitions(axes, elements_)) {
    if (spacing_ % repetition.period == 0) length = std::max(length, repetition.length);
  }
  view.repeat = MakeCarry(length, 0, index_bits_);
  return view;
}

absl::Status ViewLaunch::ForEachTile(
    Lane& lane, absl::FunctionRef<absl::Status(Grid, const ViewTile&)> launch) const {
  const int64_t tile_size = lane.facts().is_cpu ? kViewCpuTile : kViewGpuTile;
  ViewTile tile = {.depth = depth_,
                   .spacing = MakeCarry(spacing_, (depth_ - 1) * spacing_, index_bits_)};
  for (; tile.begin < elements_; tile.begin = tile.end) {
    if (tile.begin > 0) RETURN_IF_ERROR(lane.EndTile());
    tile.end = std::min(tile.begin + tile_size, elements_);
    Grid grid = {.groups = CeilDiv<size_t>(tile.end - tile.begin, depth_ * spacing_)};
    if (gpu_shape_) {
      grid.group_size = kViewGroupSize;
      grid.groups = CeilDiv(grid.groups * (spacing_ / lanes_), grid.group_size);
    }
    RETURN_IF_ERROR(launch(grid, tile));
  }
  return absl::OkStatus();
}

}  // namespace clserve
