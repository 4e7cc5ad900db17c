#include "client/cpp/steps/step.h"
#include "clserve/v1/reduce.pb.h"

namespace clserve {
namespace client_internal {
namespace {

struct ReduceStep {
  using Request = v1::ReduceRequest;
  using Response = v1::ReduceResponse;
  using Result = TensorResult;

  void Encode(Request& request, Exchange& exchange) const {
    exchange.AddInput(input, *request.mutable_input(), "input");
    request.set_reduction(static_cast<v1::Reduction>(options.reduction));
    request.mutable_axes()->Add(options.axes.begin(), options.axes.end());
  }

  static void Decode(Response& response, Result& result, Exchange& exchange) {
    exchange.AddOutput(*response.mutable_output(), result.output);
  }

  Input input;
  ReduceOptions options;
};

}  // namespace
}  // namespace client_internal

using namespace client_internal;

StepOutput Pipeline::Reduce(Input input, ReduceOptions options) {
  return Append(Step::Of(ReduceStep{Checked(std::move(input)), std::move(options)}));
}

absl::StatusOr<TensorResult> Client::Reduce(Input input, ReduceOptions options,
                                            const CallOptions& call) const {
  return Compute(*session_, ReduceStep{std::move(input), std::move(options)}, call);
}

}  // namespace clserve
