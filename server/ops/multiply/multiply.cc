#include "server/ops/multiply/multiply.h"

#include <algorithm>
#include <utility>

#include "server/ops/multiply/rule.h"
#include "server/ops/view.h"

namespace clserve {
namespace multiply {
namespace {

// Measured on an H100.
constexpr int kPackets = 2;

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

// The collapsed axes of `input` when it is stretched to `output`.
std::vector<Axis> BroadcastAxes(Shape input, const Shape& output) {
  input.insert(input.begin(), output.size() - input.size(), 1);
  std::vector<Axis> axes = DenseAxes(input);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].size == 1) axes[i] = {.size = output[i], .stride = 0};
  }
  return CollapseAxes(axes);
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
    const TensorSpec& a = a_value.spec();
    const TensorSpec& b = b_value.spec();
    const Arithmetic arithmetic = ChooseArithmetic(a.dtype, b.dtype, output_, options_);
    const size_t widest = std::max({SizeOf(a.dtype), SizeOf(b.dtype), SizeOf(output_.dtype)});
    const int64_t elements = output_.elements();
    const ViewLaunch launch(lane.facts(), elements, elements,
                            {.lanes = static_cast<int>(16 / widest), .packets = kPackets});
    Program program = launch.MakeProgram("multiply")
                          .DefineType("A", a.dtype)
                          .DefineType("B", b.dtype)
                          .DefineType("OUT", output_.dtype)
                          .Define("EXACT_BITS", arithmetic.exact_bits);
    if (lane.facts().shape == LaunchShape::kGpu) {
      program.Define("A_IS_DENSE", a.elements() == elements ? 1 : 0)
          .Define("B_IS_DENSE", b.elements() == elements ? 1 : 0);
    }
    const View a_view = launch.MakeView(0, BroadcastAxes(a.shape, output_.shape));
    const View b_view = launch.MakeView(0, BroadcastAxes(b.shape, output_.shape));

    ASSIGN_OR_RETURN(const Buffer a_data, a_value.On(lane));
    ASSIGN_OR_RETURN(const Buffer b_data, b_value.On(lane));
    return launch.ForEachTile(lane, [&](Grid grid, int64_t begin, int64_t end) {
      return lane.Launch(program, "Multiply", grid, a_data, a_view, b_data, b_view, arithmetic.rule,
                         output, begin, end);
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
