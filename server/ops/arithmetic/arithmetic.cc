#include "server/ops/arithmetic/arithmetic.h"

#include <algorithm>
#include <utility>

#include "common/arithmetic.h"
#include "server/ops/arithmetic/rule.h"
#include "server/ops/arithmetic/types.h"
#include "server/ops/primitives/grids.h"
#include "server/ops/primitives/view/cpu.h"
#include "server/ops/primitives/view/gpu.h"

namespace clserve {
namespace arithmetic {
namespace {

// What a work-item should be loading at any time. Measured on an H100.
constexpr int kDenseBytesInFlight = 32;
constexpr int kPacketsBesideBroadcast = 4;

absl::StatusOr<Shape> BroadcastShape(const Shape& a, const Shape& b) {
  Shape shape = a.size() > b.size() ? a : b;
  const Shape& shorter = a.size() > b.size() ? b : a;
  auto size = shape.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) {
      return Invalid("a.shape is ", FormatShape(a), " and b.shape is ", FormatShape(b),
                     "; counted from the last axis, each pair of sizes must be equal or have a 1");
    }
    ++size;
  }
  return shape;
}

// An input on the device, stretched to the shape of the output.
struct Operand {
  static absl::StatusOr<Operand> Of(CommandQueue& queue, Value& input, const TensorSpec& output) {
    ASSIGN_OR_RETURN(Buffer data, input.On(queue));
    return Operand{input.spec(), View::Broadcast(input.spec().shape, output.shape).Collapsed(),
                   input.spec().elements() == output.elements(), std::move(data)};
  }

  int bytes() const { return static_cast<int>(SizeOf(spec.dtype)); }

  const TensorSpec& spec;
  View view;
  bool is_dense;
  Buffer data;
};

// Packets of the output and of dense inputs move in one access, of at most 16 bytes. A packet of
// narrow elements has that limit too, since it may be made by stretching them.
Packing ChoosePacking(const Operand& a, const Operand& b, DataType output) {
  int lanes = 16 / static_cast<int>(SizeOf(output));
  for (const Operand* input : {&a, &b}) {
    lanes = std::min(
        lanes, (input->is_dense || input->bytes() <= 2 ? 16 : kMaxPacketBytes) / input->bytes());
  }
  if (a.is_dense && b.is_dense) {
    return {lanes, CeilDiv(kDenseBytesInFlight, lanes * (a.bytes() + b.bytes()))};
  }
  if (a.is_dense || b.is_dense) {
    return {lanes, kPacketsBesideBroadcast, FindRepetitions(a.is_dense ? b.view : a.view)};
  }
  // Both inputs are broadcast, and only one of them can be read once for many packets. The other
  // should be the one that is quicker to read again: one that is stretched along the last axis, or
  // else the one with longer rows.
  const auto ease = [](const View& view) {
    return std::pair(view.axes.back().stride == 0, view.axes.back().size);
  };
  return {lanes, 1, FindRepetitions(ease(a.view) < ease(b.view) ? a.view : b.view)};
}

absl::Status FillInGpuShape(CommandQueue& queue, const Formula& formula, const Operand& a,
                            const Operand& b, const TensorSpec& spec, const Buffer& output) {
  const int64_t elements = spec.elements();
  const GpuLaunch launch(queue.facts(), elements, elements, ChoosePacking(a, b, spec.dtype));
  Program program = launch.MakeProgram("arithmetic/gpu.cl")
                        .Define("A_IS_DENSE", a.is_dense ? 1 : 0)
                        .Define("B_IS_DENSE", b.is_dense ? 1 : 0);
  const Rule rule = DefineRule(a.spec.dtype, b.spec.dtype, spec, formula, program);
  return launch.Run(queue, [&](Grid grid, const GpuTile& tile) {
    return queue.Launch(program, "Combine", grid, a.data, launch.MakeView(a.view), b.data,
                        launch.MakeView(b.view), rule, output, tile);
  });
}

absl::Status FillInCpuShape(CommandQueue& queue, const Formula& formula, const Operand& a,
                            const Operand& b, const TensorSpec& spec, const Buffer& output) {
  const CpuLaunch launch(spec.elements(), static_cast<int>(SizeOf(spec.dtype)));
  Program program = launch.MakeProgram("arithmetic/cpu.cl");
  const Rule rule = DefineRule(a.spec.dtype, b.spec.dtype, spec, formula, program);
  return launch.Run(queue, [&](Grid grid, const CpuTile& tile) {
    return queue.Launch(program, "Combine", grid, a.data, launch.MakeView(a.view, a.spec), b.data,
                        launch.MakeView(b.view, b.spec), rule, output, tile);
  });
}

class ArithmeticOperation final : public Operation {
 public:
  ArithmeticOperation(TensorSpec output, const Formula& formula)
      : output_(std::move(output)), formula_(formula) {}

  std::vector<TensorSpec> OutputSpecs() const override { return {output_}; }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    // The kernels take the lesser type first, which puts a float last, and of equal types the
    // larger tensor. That halves the number of programs.
    const auto order = [](const ValuePtr& input) {
      return std::pair(input->spec().dtype, -input->spec().elements());
    };
    const bool swaps = order(inputs[1]) < order(inputs[0]);
    ASSIGN_OR_RETURN(Buffer output, queue.Allocate(output_.bytes()));
    if (output_.elements() > 0) {
      ASSIGN_OR_RETURN(const Operand a, Operand::Of(queue, *inputs[swaps ? 1 : 0], output_));
      ASSIGN_OR_RETURN(const Operand b, Operand::Of(queue, *inputs[swaps ? 0 : 1], output_));
      const auto fill = HasGpuShape(queue.facts()) ? FillInGpuShape : FillInCpuShape;
      RETURN_IF_ERROR(fill(queue, swaps ? formula_.Swapped() : formula_, a, b, output_, output));
    }
    return Outcome{{Value::OnDevice(output_, std::move(output))}};
  }

 private:
  TensorSpec output_;
  Formula formula_;
};

// `field` is the result's name on the wire.
absl::StatusOr<OperationPtr> Make(const TensorSpec& a, const TensorSpec& b, const Formula& formula,
                                  absl::string_view field) {
  TensorSpec output = {.fraction_bits = a.fraction_bits};
  ASSIGN_OR_RETURN(output.dtype, ResultType(a, b, formula));
  ASSIGN_OR_RETURN(output.shape, BroadcastShape(a.shape, b.shape));
  RETURN_IF_ERROR(output.Validate(field));
  return std::make_shared<ArithmeticOperation>(std::move(output), formula);
}

Formula Unscaled(Operator op, const AddOptions& options) {
  return {op, {.overflow = options.overflow, .output_dtype = options.output_dtype}};
}

}  // namespace
}  // namespace arithmetic

absl::StatusOr<OperationPtr> MakeMultiply(const TensorSpec& a, const TensorSpec& b,
                                          const MultiplyOptions& options) {
  return arithmetic::Make(a, b, {arithmetic::Operator::kMultiply, options}, "product");
}

absl::StatusOr<OperationPtr> MakeAdd(const TensorSpec& a, const TensorSpec& b,
                                     const AddOptions& options) {
  return arithmetic::Make(a, b, arithmetic::Unscaled(arithmetic::Operator::kAdd, options), "sum");
}

absl::StatusOr<OperationPtr> MakeSubtract(const TensorSpec& a, const TensorSpec& b,
                                          const AddOptions& options) {
  return arithmetic::Make(a, b, arithmetic::Unscaled(arithmetic::Operator::kSubtract, options),
                          "difference");
}

}  // namespace clserve
