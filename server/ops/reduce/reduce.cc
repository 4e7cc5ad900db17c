#include "server/ops/reduce/reduce.h"

#include <algorithm>
#include <bit>

#include "server/opencl/device.h"
#include "server/ops/primitives/axes.h"
#include "server/ops/primitives/grids.h"
#include "server/ops/primitives/view/view.h"
#include "server/ops/reduce/passes.h"

namespace clserve {
namespace reduce {
namespace {

using enum DataType;

constexpr int64_t kGroupSize = 256;
constexpr int64_t kPacketBytes = 16;
// These were measured on an H100. A compute unit should have this many packets on their way.
constexpr int64_t kWantedLoadsPerUnit = 6144;
constexpr int64_t kNarrowPacketBytes = 4;
// A segment with this many rows is always worth sharing.
constexpr int64_t kManyRows = 128;
constexpr int64_t kSharersOfWidePackets = 16;
// A whole warp then reads one row.
constexpr int64_t kSharersOfNarrowPackets = 8;
constexpr int64_t kLeastRowsInFlight = 4;
constexpr int64_t kUsualRowsInFlight = 8;
constexpr int64_t kSharedRowsInFlight = 16;
constexpr int64_t kNarrowRowsInFlight = 32;
// Both halves of a float64 with these bits make a NaN.
constexpr uint32_t kNanWord = 0x7ff80000;

bool Adds(Reduction reduction) {
  return reduction == Reduction::kSum || reduction == Reduction::kMean;
}

// The type of what one pass leaves for the next. `terms` elements go into each result.
DataType PartialType(DataType input, Reduction reduction, int64_t terms) {
  if (!Adds(reduction)) return input;
  // A sum wraps, as NumPy's does, but a mean must not.
  const bool may_wrap = SizeOf(input) == 8 || terms > int64_t{1} << (64 - 8 * SizeOf(input));
  if (IsFloat(input) || (reduction == Reduction::kMean && may_wrap)) return kFloat64;
  return IsSigned(input) ? kInt64 : kUint64;
}

// Adds the macros of kernels/reduce/total.cl.
void DefineTotals(Reduction reduction, DataType input, DataType partial, DataType output,
                  bool is_gpu, Program& program) {
  if (Adds(reduction)) {
    const bool fits_int = !IsFloat(partial) && SizeOf(input) <= 2;
    program.Define("REDUCTION", "SUM").DefineType("T", input);
    program.DefineType("TOTAL", fits_int ? kInt32 : partial).DefineType("OUT", output);
    return;
  }
  DataType type = input;
  if (IsFloat(input)) {
    const auto [bits, infinity] = input == kFloat16   ? std::pair(kInt16, "0x7c00")
                                  : input == kFloat32 ? std::pair(kInt32, "0x7f800000")
                                                      : std::pair(kInt64, "0x7ff0000000000000");
    type = bits;
    program.Define("INFINITY_BITS", infinity);
  }
  program.Define("REDUCTION", reduction == Reduction::kMin ? "LEAST" : "GREATEST");
  // A GPU compares whole words.
  const DataType total = is_gpu && SizeOf(type) < 4 ? kInt32 : type;
  program.DefineType("T", type).DefineType("TOTAL", total).DefineType("OUT", type);
}

// The macros of kernels/reduce/gpu.cl that divide a pass among work-items.
struct GpuDivision {
  int64_t lanes = 1;
  int64_t sharers = 1;
  int64_t rows_in_flight = 1;
};

// Wide packets take the fewest instructions. But a pass needs enough loads in flight to keep the
// memory busy, so one with few columns gets narrow packets, and more work-items for each column or
// more rows at once.
GpuDivision Divide(const DeviceFacts& facts, const PlannedPass& planned, DataType type) {
  const Pass& pass = planned.pass;
  const auto element_bytes = static_cast<int64_t>(SizeOf(type));
  const auto rows = static_cast<int64_t>(pass.rows);
  const int64_t widest = kPacketBytes / element_bytes;
  const bool is_aligned =
      pass.width % widest == 0 && (planned.slabs == 1 || pass.length % widest == 0);
  const int64_t lanes = is_aligned ? widest : 1;
  const auto divided = [&](int64_t packet_lanes, int64_t sharers, int64_t most_in_flight) {
    const auto own_rows = static_cast<int64_t>(std::bit_ceil<uint64_t>(CeilDiv(rows, sharers)));
    return GpuDivision{packet_lanes, sharers,
                       std::clamp(own_rows, kLeastRowsInFlight, most_in_flight)};
  };

  const GpuDivision usual =
      planned.may_share_rows && rows >= kManyRows
          ? divided(lanes, is_aligned ? kSharersOfWidePackets : kSharersOfNarrowPackets,
                    kSharedRowsInFlight)
          : divided(lanes, 1, kUsualRowsInFlight);
  const int64_t tasks = planned.segments() * static_cast<int64_t>(pass.width) / lanes;
  if (tasks * usual.sharers * usual.rows_in_flight >= kWantedLoadsPerUnit * facts.compute_units) {
    return usual;
  }
  const bool shares = planned.may_share_rows && rows > kUsualRowsInFlight;
  return divided(std::min(lanes, CeilDiv(kNarrowPacketBytes, element_bytes)),
                 shares ? kSharersOfNarrowPackets : 1,
                 rows >= kNarrowRowsInFlight ? kNarrowRowsInFlight : kUsualRowsInFlight);
}

absl::Status RunInGpuShape(CommandQueue& queue, const PlannedPass& planned, DataType type,
                           Program program, const Buffer& input, const Buffer& output) {
  const Pass& pass = planned.pass;
  const GpuDivision division = Divide(queue.facts(), planned, type);
  program.Define("INDEX_BITS", 64).Define("GROUP_SIZE", kGroupSize).Define("LANES", division.lanes);
  program.Define("SHARERS", division.sharers).Define("ROWS_IN_FLIGHT", division.rows_in_flight);
  const int64_t tasks = planned.segments() * (static_cast<int64_t>(pass.width) / division.lanes);
  const int64_t group_tasks = kGroupSize / division.sharers;
  const int64_t group_elements = group_tasks * division.lanes * static_cast<int64_t>(pass.rows);
  return ForEachTile(queue, CeilDiv(tasks, group_tasks), group_elements,
                     [&](int64_t first_group, int64_t end_group) {
                       const int64_t first = first_group * group_tasks;
                       const int64_t count = std::min(end_group * group_tasks, tasks) - first;
                       const Grid grid{static_cast<size_t>(end_group - first_group), kGroupSize};
                       return queue.Launch(program, "Reduce", grid, input, pass, first, count,
                                           output);
                     });
}

absl::Status RunInCpuShape(CommandQueue& queue, const PlannedPass& planned, const Program& program,
                           const Buffer& input, const Buffer& output) {
  const Pass& pass = planned.pass;
  const int64_t tasks = planned.segments() * CeilDiv<int64_t>(pass.width, kCpuColumns);
  const int64_t elements_each = pass.rows * std::min<int64_t>(pass.width, kCpuColumns);
  return ForEachTile(queue, tasks, elements_each, [&](int64_t begin, int64_t end) {
    const Grid grid = ElementGrid(queue.facts(), (end - begin) * elements_each);
    return queue.Launch(program, "Reduce", grid, input, pass, begin, end - begin, output);
  });
}

class ReduceOperation final : public Operation {
 public:
  ReduceOperation(TensorSpec input, std::vector<bool> reduced, Reduction reduction,
                  DataType partial_type, int64_t terms, TensorSpec output)
      : input_(std::move(input)),
        reduced_(std::move(reduced)),
        reduction_(reduction),
        partial_type_(partial_type),
        terms_(terms),
        output_(std::move(output)) {}

  std::vector<TensorSpec> OutputSpecs() const override { return {output_}; }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    const std::vector<PlannedPass> passes = PassesOn(queue.facts());
    if (passes.empty()) {
      ASSIGN_OR_RETURN(Buffer output, queue.Allocate(output_.bytes()));
      if (output_.elements() > 0) {
        RETURN_IF_ERROR(queue.Fill(output, reduction_ == Reduction::kMean ? kNanWord : 0));
      }
      return Outcome{{Value::OnDevice(output_, std::move(output))}};
    }
    ASSIGN_OR_RETURN(Buffer source, inputs[0]->On(queue));
    DataType source_type = inputs[0]->spec().dtype;
    const bool is_gpu = HasGpuShape(queue.facts());
    for (const PlannedPass& pass : passes) {
      const DataType type = &pass == &passes.back() ? output_.dtype : partial_type_;
      ASSIGN_OR_RETURN(Buffer target, queue.Allocate(pass.outputs() * SizeOf(type)));
      Program program(is_gpu ? "reduce/gpu.cl" : "reduce/cpu.cl");
      program.Define("FOLDED_COLUMNS", pass.folds ? pass.pass.width : 0);
      DefineTotals(reduction_, source_type, partial_type_, type, is_gpu, program);
      RETURN_IF_ERROR(is_gpu ? RunInGpuShape(queue, pass, source_type, program, source, target)
                             : RunInCpuShape(queue, pass, program, source, target));
      source = std::move(target);
      source_type = type;
    }
    return Outcome{{Value::OnDevice(output_, std::move(source))}};
  }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const PlannedInput> inputs,
                                        std::span<const PlannedOutput> outputs) const override {
    ASSIGN_OR_RETURN(MemoryNeed need, Operation::PlanMemory(device, inputs, outputs));
    const std::vector<PlannedPass> passes = PassesOn(device.facts());
    for (size_t i = 0; i + 1 < passes.size(); ++i) {
      const TensorSpec partial{partial_type_, {passes[i].outputs()}};
      RETURN_IF_ERROR(CheckFitsOneBuffer(partial, device.facts()));
      need.device_bytes += partial.bytes();
    }
    return need;
  }

 private:
  // Empty if the input is.
  std::vector<PlannedPass> PassesOn(const DeviceFacts& facts) const {
    if (input_.elements() == 0) return {};
    const bool order_matters = Adds(reduction_) && IsFloat(partial_type_);
    std::vector<PlannedPass> passes =
        PlanPasses(input_.shape, reduced_, HasGpuShape(facts) && !order_matters);
    if (reduction_ == Reduction::kMean) passes.back().pass.divisor = static_cast<double>(terms_);
    return passes;
  }

  const TensorSpec input_;
  const std::vector<bool> reduced_;
  const Reduction reduction_;
  const DataType partial_type_;
  // The elements that go into each result.
  const int64_t terms_;
  const TensorSpec output_;
};

}  // namespace
}  // namespace reduce

absl::StatusOr<OperationPtr> MakeReduce(const TensorSpec& input, const ReduceOptions& options) {
  ASSIGN_OR_RETURN(const std::vector<int> axes, CheckAxes("axes", options.axes, input));
  std::vector<bool> reduced(input.rank(), axes.empty());
  for (const int axis : axes) reduced[axis] = true;
  TensorSpec output{.fraction_bits = input.fraction_bits};
  int64_t terms = 1;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (reduced[axis]) {
      terms *= input.shape[axis];
    } else {
      output.shape.push_back(input.shape[axis]);
    }
  }
  if (!reduce::Adds(options.reduction) && terms == 0) {
    return Invalid("the input is ", input.ToString(),
                   "; an empty axis has no least or greatest element");
  }
  if (reduce::Adds(options.reduction) && input.fraction_bits != 0) {
    return Invalid("input.fraction_bits is ", input.fraction_bits,
                   "; a sum or a mean has no fixed point, so send the stored integers without it");
  }
  const DataType partial_type = reduce::PartialType(input.dtype, options.reduction, terms);
  output.dtype = options.reduction == Reduction::kMean ? DataType::kFloat64 : partial_type;
  RETURN_IF_ERROR(output.Validate("output"));
  return std::make_shared<reduce::ReduceOperation>(input, std::move(reduced), options.reduction,
                                                   partial_type, terms, std::move(output));
}

}  // namespace clserve
