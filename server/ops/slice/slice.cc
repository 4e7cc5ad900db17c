#include "server/ops/slice/slice.h"

#include <algorithm>
#include <utility>

#include "server/ops/slice/selection.h"
#include "server/ops/view.h"

namespace clserve {
namespace slice {
namespace {

// Measured on an H100. A gather uses narrow packets, so that each load of a warp touches few
// cache lines, and several of them, so that enough loads are in flight.
constexpr int kMinRunBytes = 256;
constexpr int kRunPackets = 1;
constexpr int kGatherLanes = 8;
constexpr int kGatherPackets = 2;

// A selection of units of `bytes`, on collapsed axes.
struct Copy {
  Selection units;
  int bytes;
};

// Whether the units come in aligned pairs.
bool CanPair(const Selection& units) {
  const Axis& inner = units.axes.back();
  return inner.stride == 1 && inner.size % 2 == 0 && units.origin % 2 == 0 &&
         std::all_of(units.axes.begin(), units.axes.end() - 1,
                     [](const Axis& axis) { return axis.stride % 2 == 0; });
}

// Moves the widest units it can: an RGBA pixel as one, not as four.
Copy PlanCopy(const Selection& selection, DataType type) {
  Copy copy = {{selection.origin, CollapseAxes(selection.axes)}, static_cast<int>(SizeOf(type))};
  for (Selection& units = copy.units; copy.bytes < 8 && CanPair(units); copy.bytes *= 2) {
    units.origin /= 2;
    for (Axis& axis : units.axes) axis.stride /= 2;
    units.axes.back() = {.size = units.axes.back().size / 2, .stride = 1};
    units.axes = CollapseAxes(units.axes);
  }
  return copy;
}

class SliceOperation final : public Operation {
 public:
  SliceOperation(TensorSpec output, Selection selection)
      : output_(std::move(output)), selection_(std::move(selection)) {}

  std::vector<TensorSpec> OutputSpecs() const override { return {output_}; }

  absl::StatusOr<Outcome> Run(Lane& lane, std::span<const ValuePtr> inputs) const override {
    ASSIGN_OR_RETURN(Buffer output, lane.Allocate(output_.bytes()));
    if (output_.elements() > 0) RETURN_IF_ERROR(Fill(lane, *inputs[0], output));
    return Outcome{{Value::OnDevice(output_, std::move(output))}};
  }

 private:
  absl::Status Fill(Lane& lane, Value& source, const Buffer& output) const {
    const Copy copy = PlanCopy(selection_, output_.dtype);
    const Axis& inner = copy.units.axes.back();
    const bool long_runs = inner.stride == 1 && inner.size * copy.bytes >= kMinRunBytes;
    const int most_lanes = 16 / copy.bytes;
    const ViewLaunch launch(
        lane.facts(), output_.bytes() / copy.bytes, source.spec().bytes() / copy.bytes,
        long_runs ? Packing{most_lanes, kRunPackets}
                  : Packing{std::min(most_lanes, kGatherLanes), kGatherPackets});
    Program program = launch.MakeProgram("slice").Define("BYTES", copy.bytes);
    if (lane.facts().shape == LaunchShape::kGpu) program.Define("LONG_RUNS", long_runs ? 1 : 0);
    const View view = launch.MakeView(copy.units.origin, copy.units.axes);

    ASSIGN_OR_RETURN(const Buffer input, source.On(lane));
    return launch.ForEachTile(lane, [&](Grid grid, const ViewTile& tile) {
      return lane.Launch(program, "Slice", grid, input, view, output, tile);
    });
  }

  TensorSpec output_;
  Selection selection_;
};

}  // namespace
}  // namespace slice

absl::StatusOr<OperationPtr> MakeSlice(const TensorSpec& input, const SliceOptions& options) {
  ASSIGN_OR_RETURN(slice::Selection selection, slice::Select(input.shape, options));
  TensorSpec output = {.dtype = input.dtype, .fraction_bits = input.fraction_bits};
  for (const Axis& axis : selection.axes) output.shape.push_back(axis.size);
  RETURN_IF_ERROR(output.Validate("output"));
  return std::make_shared<slice::SliceOperation>(std::move(output), std::move(selection));
}

}  // namespace clserve
