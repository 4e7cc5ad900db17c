#include "server/ops/multiply/multiply.h"

#include <algorithm>
#include <utility>

#include "common/arithmetic.h"
#include "server/ops/multiply/rule.h"
#include "server/ops/view.h"

namespace clserve {
namespace multiply {
namespace {

// MAX_WORDS in kernels/view/gpu.cl.
constexpr int kMaxPacketBytes = 32;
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

// An input, stretched to the shape of the output.
struct Operand {
  Operand(const TensorSpec& input, const TensorSpec& output)
      : dtype(input.dtype), is_dense(input.elements() == output.elements()) {
    Shape shape = input.shape;
    shape.insert(shape.begin(), output.rank() - input.rank(), 1);
    axes = DenseAxes(shape);
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i].size == 1) axes[i] = {.size = output.shape[i], .stride = 0};
    }
    axes = CollapseAxes(axes);
  }

  int bytes() const { return static_cast<int>(SizeOf(dtype)); }

  DataType dtype;
  bool is_dense;
  std::vector<Axis> axes;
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
  return {lanes, a.is_dense || b.is_dense ? kPacketsBesideBroadcast : 1,
          b.is_dense ? a.axes : b.axes};
}

class MultiplyOperation final : public Operation {
 public:
  MultiplyOperation(TensorSpec output, const MultiplyOptions& options)
      : output_(std::move(output)), options_(options) {}

  std::vector<TensorSpec> OutputSpecs() const override { return {output_}; }

  absl::StatusOr<Outcome> Run(Lane& lane, std::span<const ValuePtr> inputs) const override {
    // The order does not change the product, so one kernel serves both: the lesser type first,
    // which puts a float last, and of equal types the larger tensor.
    const auto order = [](const ValuePtr& input) {
      return std::pair(input->spec().dtype, -input->spec().elements());
    };
    const auto [a, b] = std::ranges::minmax(inputs[0], inputs[1], {}, order);
    ASSIGN_OR_RETURN(Buffer output, lane.Allocate(output_.bytes()));
    if (output_.elements() > 0) RETURN_IF_ERROR(Fill(lane, *a, *b, output));
    return Outcome{{Value::OnDevice(output_, std::move(output))}};
  }

 private:
  absl::Status Fill(Lane& lane, Value& a_value, Value& b_value, const Buffer& output) const {
    const Operand a(a_value.spec(), output_);
    const Operand b(b_value.spec(), output_);
    const Arithmetic arithmetic = ChooseArithmetic(a.dtype, b.dtype, output_, options_);
    const int64_t elements = output_.elements();
    const ViewLaunch launch(lane.facts(), elements, elements, ChoosePacking(a, b, output_.dtype));
    Program program = launch.MakeProgram("multiply")
                          .DefineType("A", a.dtype)
                          .DefineType("B", b.dtype)
                          .DefineType("OUT", output_.dtype)
                          .DefineType("EXACT", arithmetic.exact)
                          .Define("UNSCALED", arithmetic.unscaled ? 1 : 0);
    if (lane.facts().shape == LaunchShape::kGpu) {
      program.Define("A_IS_DENSE", a.is_dense ? 1 : 0).Define("B_IS_DENSE", b.is_dense ? 1 : 0);
    }
    const View a_view = launch.MakeView(0, a.axes);
    const View b_view = launch.MakeView(0, b.axes);

    ASSIGN_OR_RETURN(const Buffer a_data, a_value.On(lane));
    ASSIGN_OR_RETURN(const Buffer b_data, b_value.On(lane));
    return launch.ForEachTile(lane, [&](Grid grid, const ViewTile& tile) {
      return lane.Launch(program, "Multiply", grid, a_data, a_view, b_data, b_view, arithmetic.rule,
                         output, tile);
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
