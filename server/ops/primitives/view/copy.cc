#include "server/ops/primitives/view/copy.h"

#include <algorithm>

#include "server/ops/primitives/grids.h"
#include "server/ops/primitives/view/cpu.h"
#include "server/ops/primitives/view/gpu.h"

namespace clserve {
namespace {

// Measured on an H100. A gather uses narrow packets, so that each load of a warp touches few
// cache lines, and several of them, so that enough loads are in flight. Sparse elements are a
// packet each.
constexpr int kMinRunBytes = 256;
constexpr int kMinSparseBytes = 32;
constexpr int kRunPackets = 1;
constexpr int kGatherLanes = 8;
constexpr int kGatherPackets = 2;

// Whether the units of a collapsed view come in aligned pairs.
bool CanPair(const View& units) {
  const Axis& inner = units.axes.back();
  return inner.stride == 1 && inner.size % 2 == 0 && units.origin % 2 == 0 &&
         std::all_of(units.axes.begin(), units.axes.end() - 1,
                     [](const Axis& axis) { return axis.stride % 2 == 0; });
}

View Paired(View units) {
  units.origin /= 2;
  for (Axis& axis : units.axes) axis.stride /= 2;
  units.axes.back() = {.size = units.axes.back().size / 2, .stride = 1};
  return units.Collapsed();
}

absl::Status CopyInGpuShape(CommandQueue& queue, const View& view, const TensorSpec& spec,
                            const Buffer& input, const Buffer& output) {
  // It moves the widest units it can: an RGBA pixel as one, not as four.
  View units = view.Collapsed();
  auto bytes = static_cast<int>(SizeOf(spec.dtype));
  for (; bytes < 8 && CanPair(units); bytes *= 2) units = Paired(units);

  const Axis& inner = units.axes.back();
  const bool long_runs = inner.stride == 1 && inner.size * bytes >= kMinRunBytes;
  const bool sparse = std::abs(inner.stride) * bytes >= kMinSparseBytes;
  const Packing packing =
      long_runs ? Packing{16 / bytes, kRunPackets}
                : Packing{sparse ? 1 : std::min(16 / bytes, kGatherLanes), kGatherPackets};
  const GpuLaunch launch(queue.facts(), output.size() / bytes, spec.bytes() / bytes, packing);
  const Program program = launch.MakeProgram("primitives/view/copy_gpu.cl")
                              .Define("BYTES", bytes)
                              .Define("LONG_RUNS", long_runs ? 1 : 0);
  return launch.Run(queue, [&](Grid grid, const GpuTile& tile) {
    return queue.Launch(program, "CopyView", grid, input, launch.MakeView(units), output, tile);
  });
}

absl::Status CopyInCpuShape(CommandQueue& queue, const View& view, const TensorSpec& spec,
                            const Buffer& input, const Buffer& output) {
  const CpuLaunch launch(output.size(), 1);
  return launch.Run(queue, [&](Grid grid, const CpuTile& tile) {
    return queue.Launch(launch.MakeProgram("primitives/view/copy_cpu.cl"), "CopyView", grid, input,
                        launch.MakeView(view, spec), output, tile);
  });
}

}  // namespace

absl::Status CopyView(CommandQueue& queue, const View& view, const TensorSpec& spec,
                      const Buffer& input, const Buffer& output) {
  const auto copy = HasGpuShape(queue.facts()) ? CopyInGpuShape : CopyInCpuShape;
  return copy(queue, view, spec, input, output);
}

}  // namespace clserve
