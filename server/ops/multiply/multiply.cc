#include "server/ops/multiply/multiply.h"

#include <algorithm>
#include <utility>

#include "common/arithmetic.h"
#include "server/ops/multiply/rule.h"
#include "server/ops/multiply/types.h"
#include "server/ops/primitives/view/cpu.h"
#include "server/ops/primitives/view/gpu.h"

namespace clserve {
namespace multiply {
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
    Shape shape = input.spec().shape;
    shape.insert(shape.begin(), output.shape.size() - shape.size(), 1);
    View view = View::Dense(shape);
    for (size_t i = 0; i < shape.size(); ++i) {
      if (shape[i] == 1) view.axes[i] = {.size = output.shape[i], .stride = 0};
    }
    ASSIGN_OR_RETURN(Buffer data, input.On(queue));
    return Operand{input.spec(), view.Collapsed(), shape == output.shape, std::move(data)};
  }

  int bytes() const { return static_cast<int>(SizeOf(spec.dtype)); }

  const TensorSpec& spec;
  View view;
  bool is_dense;
  Buffer data;
};

// Packets of the output and of dense inputs move in one access, of at most 16 bytes.
Packing ChoosePacking(const Operand& a, const Operand& b, DataType output) {
  int lanes = 16 / static_cast<int>(SizeOf(output));
  for (const Operand* input : {&a, &b}) {
    lanes = std::min(lanes, (input->is_dense ? 16 : kMaxPacketBytes) / input->bytes());
  }
  if (a.is_dense && b.is_dense) {
    return {lanes, CeilDiv(kDenseBytesInFlight, lanes * (a.bytes() + b.bytes()))};
  }
  if (a.is_dense || b.is_dense) {
    return {lanes, kPacketsBesideBroadcast, FindRepetitions(a.is_dense ? b.view : a.view)};
  }
  // Only one input can be read once for many packets. The quicker to read again is one that is
  // stretched along the last axis, or else the one with longer rows.
  const auto ease = [](const View& view) {
    return std::pair(view.axes.back().stride == 0, view.axes.back().size);
  };
  return {lanes, 1, FindRepetitions(ease(a.view) < ease(b.view) ? a.view : b.view)};
}

class MultiplyOperation final : public Operation {
 public:
  MultiplyOperation(TensorSpec output, const MultiplyOptions& options)
      : output_(std::move(output)), options_(options) {}

  std::vector<TensorSpec> OutputSpecs() const override { return {output_}; }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    // The order does not change the product, so one kernel serves both: the lesser type first,
    // which puts a float last, and of equal types the larger tensor.
    const auto order = [](const ValuePtr& input) {
      return std::pair(input->spec().dtype, -input->spec().elements());
    };
    const auto [first, second] = std::ranges::minmax(inputs[0], inputs[1], {}, order);
    ASSIGN_OR_RETURN(Buffer output, queue.Allocate(output_.bytes()));
    if (output_.elements() > 0) {
      ASSIGN_OR_RETURN(const Operand a, Operand::Of(queue, *first, output_));
      ASSIGN_OR_RETURN(const Operand b, Operand::Of(queue, *second, output_));
      RETURN_IF_ERROR(queue.facts().shape == LaunchShape::kGpu
                          ? FillInGpuShape(queue, a, b, output)
                          : FillInCpuShape(queue, a, b, output));
    }
    return Outcome{{Value::OnDevice(output_, std::move(output))}};
  }

 private:
  absl::Status FillInGpuShape(CommandQueue& queue, const Operand& a, const Operand& b,
                              const Buffer& output) const {
    const int64_t elements = output_.elements();
    const GpuLaunch launch(queue.facts(), elements, elements, ChoosePacking(a, b, output_.dtype));
    Program program = launch.MakeProgram("multiply/gpu.cl")
                          .Define("A_IS_DENSE", a.is_dense ? 1 : 0)
                          .Define("B_IS_DENSE", b.is_dense ? 1 : 0);
    const Rule rule = DefineRule(a.spec.dtype, b.spec.dtype, output_, options_, program);
    return launch.Run(queue, [&](Grid grid, const GpuTile& tile) {
      return queue.Launch(program, "Multiply", grid, a.data, launch.MakeView(a.view), b.data,
                          launch.MakeView(b.view), rule, output, tile);
    });
  }

  absl::Status FillInCpuShape(CommandQueue& queue, const Operand& a, const Operand& b,
                              const Buffer& output) const {
    const CpuLaunch launch(output_.elements(), static_cast<int>(SizeOf(output_.dtype)));
    Program program = launch.MakeProgram("multiply/cpu.cl");
    const Rule rule = DefineRule(a.spec.dtype, b.spec.dtype, output_, options_, program);
    return launch.Run(queue, [&](Grid grid, const CpuTile& tile) {
      return queue.Launch(program, "Multiply", grid, a.data, launch.MakeView(a.view, a.spec),
                          b.data, launch.MakeView(b.view, b.spec), rule, output, tile);
    });
  }

  TensorSpec output_;
  MultiplyOptions options_;
};

}  // namespace
}  // namespace multiply

absl::StatusOr<OperationPtr> MakeMultiply(const TensorSpec& a, const TensorSpec& b,
                                          const MultiplyOptions& options) {
  TensorSpec output = {.fraction_bits = a.fraction_bits};
  ASSIGN_OR_RETURN(output.dtype, multiply::ProductType(a, b, options));
  ASSIGN_OR_RETURN(output.shape, multiply::BroadcastShape(a.shape, b.shape));
  RETURN_IF_ERROR(output.Validate("product"));
  return std::make_shared<multiply::MultiplyOperation>(std::move(output), options);
}

}  // namespace clserve
