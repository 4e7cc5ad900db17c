#include "server/ops/slice/slice.h"

#include <utility>

#include "server/ops/primitives/view/copy.h"
#include "server/ops/slice/selection.h"

namespace clserve {
namespace slice {
namespace {

class SliceOperation final : public Operation {
 public:
  SliceOperation(TensorSpec output, View view)
      : output_(std::move(output)), view_(std::move(view)) {}

  std::vector<TensorSpec> OutputSpecs() const override { return {output_}; }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    ASSIGN_OR_RETURN(Buffer output, queue.Allocate(output_.bytes()));
    if (output_.elements() > 0) {
      ASSIGN_OR_RETURN(const Buffer input, inputs[0]->On(queue));
      RETURN_IF_ERROR(CopyView(queue, view_, inputs[0]->spec(), input, output));
    }
    return Outcome{{Value::OnDevice(output_, std::move(output))}};
  }

 private:
  TensorSpec output_;
  View view_;
};

}  // namespace
}  // namespace slice

absl::StatusOr<OperationPtr> MakeSlice(const TensorSpec& input, const SliceOptions& options) {
  ASSIGN_OR_RETURN(View view, slice::Select(input.shape, options));
  TensorSpec output = {.dtype = input.dtype, .fraction_bits = input.fraction_bits};
  for (const Axis& axis : view.axes) output.shape.push_back(axis.size);
  RETURN_IF_ERROR(output.Validate("output"));
  return std::make_shared<slice::SliceOperation>(std::move(output), std::move(view));
}

}  // namespace clserve
