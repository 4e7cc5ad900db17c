#include "server/ops/reduce/reduce.h"

#include <algorithm>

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
                  Program& program) {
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
  program.DefineType("T", type).DefineType("TOTAL", type).DefineType("OUT", type);
}

absl::Status RunInGpuShape(CommandQueue& queue, const PlannedPass& planned, DataType type,
                           Program program, const Buffer& input, const Buffer& output) {
  const Pass& pass = planned.pass;
  int64_t lanes = kPacketBytes / static_cast<int64_t>(SizeOf(type));
  const bool is_aligned =
      pass.width % lanes == 0 && (planned.slabs == 1 || pass.length % lanes == 0);
  if (!is_aligned) lanes = 1;
  program.Define("INDEX_BITS", 64).Define("GROUP_SIZE", kGroupSize).Define("LANES", lanes);
  const int64_t tasks = planned.segments() * (static_cast<int64_t>(pass.width) / lanes);
  const int64_t group_elements = kGroupSize * lanes * static_cast<int64_t>(pass.rows);
  return ForEachTile(queue, CeilDiv(tasks, kGroupSize), group_elements,
                     [&](int64_t first_group, int64_t end_group) {
                       const int64_t first = first_group * kGroupSize;
                       const int64_t count = std::min(end_group * kGroupSize, tasks) - first;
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
  ReduceOperation(const TensorSpec& input, const std::vector<bool>& reduced, Reduction reduction,
                  DataType partial_type, int64_t terms, TensorSpec output)
      : reduction_(reduction), partial_type_(partial_type), output_(std::move(output)) {
    if (input.elements() == 0) return;
    passes_ = PlanPasses(input.shape, reduced);
    if (reduction == Reduction::kMean) passes_.back().pass.divisor = static_cast<double>(terms);
  }

  std::vector<TensorSpec> OutputSpecs() const override { return {output_}; }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    if (passes_.empty()) {
      ASSIGN_OR_RETURN(Buffer output, queue.Allocate(output_.bytes()));
      if (output_.elements() > 0) {
        RETURN_IF_ERROR(queue.Fill(output, reduction_ == Reduction::kMean ? kNanWord : 0));
      }
      return Outcome{{Value::OnDevice(output_, std::move(output))}};
    }
    ASSIGN_OR_RETURN(Buffer source, inputs[0]->On(queue));
    DataType source_type = inputs[0]->spec().dtype;
    const bool is_gpu = HasGpuShape(queue.facts());
    for (const PlannedPass& pass : passes_) {
      const DataType type = &pass == &passes_.back() ? output_.dtype : partial_type_;
      ASSIGN_OR_RETURN(Buffer target, queue.Allocate(pass.outputs() * SizeOf(type)));
      Program program(is_gpu ? "reduce/gpu.cl" : "reduce/cpu.cl");
      program.Define("FOLDED_COLUMNS", pass.folds ? pass.pass.width : 0);
      DefineTotals(reduction_, source_type, partial_type_, type, program);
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
    for (size_t i = 0; i + 1 < passes_.size(); ++i) {
      const TensorSpec partial{partial_type_, {passes_[i].outputs()}};
      RETURN_IF_ERROR(CheckFitsOneBuffer(partial, device.facts()));
      need.device_bytes += partial.bytes();
    }
    return need;
  }

 private:
  const Reduction reduction_;
  const DataType partial_type_;
  const TensorSpec output_;
  // Empty if the input is.
  std::vector<PlannedPass> passes_;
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
  return std::make_shared<reduce::ReduceOperation>(input, reduced, options.reduction, partial_type,
                                                   terms, std::move(output));
}

}  // namespace clserve
