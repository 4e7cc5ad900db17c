#include "server/ops/view.h"

#include <algorithm>
#include <bit>

#include "common/arithmetic.h"

namespace clserve {
namespace {

// Measured on an H100.
constexpr int kViewGroupSize = 256;
// Measured on PoCL with two Zen 3 cores. A multiple of BLOCK in kernels/multiply/cpu.cl.
constexpr int64_t kViewCpuRun = 64 * 1920;

// In elements: some milliseconds of work, and a whole number of runs and of packets.
constexpr int64_t kViewCpuTile = 256 * kViewCpuRun;
constexpr int64_t kViewGpuTile = int64_t{1} << 31;

// With s = ceil(log2(period)), ceil(2^(bits - 1 + s) / period) fits in `bits`, and its error is too
// small to change the quotient of any number below 2^(bits - 1).
View::Carry MakeCarry(uint64_t period, int64_t jump, int bits) {
  const int shift = static_cast<int>(std::bit_width(period - 1)) - 1;
  const __uint128_t power = __uint128_t{1} << (bits + shift);
  return {.period = period,
          .jump = jump,
          .reciprocal = static_cast<uint64_t>((power + period - 1) / period),
          .shift = static_cast<uint32_t>(shift),
          .short_reciprocal = CeilDiv<uint32_t>(1 << 16, std::min<uint64_t>(period, 16))};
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
      packing_(packing) {}

Program ViewLaunch::MakeProgram(absl::string_view folder) const {
  Program program(absl::StrCat(folder, gpu_shape_ ? "/gpu.cl" : "/cpu.cl"));
  program.Define("INDEX_BITS", index_bits_);
  if (gpu_shape_) {
    program.Define("GROUP_SIZE", kViewGroupSize)
        .Define("LANES", packing_.lanes)
        .Define("PACKETS", packing_.packets);
  } else {
    program.Define("RUN", kViewCpuRun);
  }
  return program;
}

View ViewLaunch::MakeView(int64_t origin, const std::vector<Axis>& axes) const {
  View view = {.origin = origin, .step = axes.back().stride};
  int64_t period = 1;
  for (size_t i = axes.size() - 1; i > 0; --i) {
    period *= axes[i].size;
    const int64_t jump = axes[i - 1].stride - axes[i].size * axes[i].stride;
    view.carry[view.carries++] = MakeCarry(period, jump, index_bits_);
  }
  return view;
}

absl::Status ViewLaunch::ForEachTile(
    Lane& lane, absl::FunctionRef<absl::Status(Grid, int64_t begin, int64_t end)> launch) const {
  const int64_t tile = lane.facts().is_cpu ? kViewCpuTile : kViewGpuTile;
  const size_t group_size = gpu_shape_ ? kViewGroupSize : 1;
  const size_t per_group =
      group_size * (gpu_shape_ ? packing_.lanes * packing_.packets : kViewCpuRun);
  for (int64_t begin = 0; begin < elements_; begin += tile) {
    if (begin > 0) RETURN_IF_ERROR(lane.EndTile());
    const int64_t end = std::min(begin + tile, elements_);
    RETURN_IF_ERROR(launch({CeilDiv<size_t>(end - begin, per_group), group_size}, begin, end));
  }
  return absl::OkStatus();
}

}  // namespace clserve
