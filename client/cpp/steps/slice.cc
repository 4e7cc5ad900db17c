#include "client/cpp/steps/step.h"
#include "clserve/v1/slice.pb.h"

namespace clserve {
namespace client_internal {
namespace {

struct SliceStep {
  using Request = v1::SliceRequest;
  using Response = v1::SliceResponse;
  using Result = TensorResult;

  void Encode(Request& request, Exchange& exchange) const {
    exchange.AddInput(input, *request.mutable_input(), "input");
    request.mutable_begin()->Add(options.begin.begin(), options.begin.end());
    request.mutable_end()->Add(options.end.begin(), options.end.end());
    request.mutable_strides()->Add(options.strides.begin(), options.strides.end());
    request.set_begin_mask(options.begin_mask);
    request.set_end_mask(options.end_mask);
    request.set_ellipsis_mask(options.ellipsis_mask);
    request.set_new_axis_mask(options.new_axis_mask);
    request.set_shrink_axis_mask(options.shrink_axis_mask);
  }

  static void Decode(Response& response, Result& result, Exchange& exchange) {
    exchange.AddOutput(*response.mutable_output(), result.output);
  }

  Input input;
  SliceOptions options;
};

}  // namespace
}  // namespace client_internal

using namespace client_internal;

StepOutput Pipeline::Slice(Input input, SliceOptions options) {
  return Append(Step::Of(SliceStep{Checked(std::move(input)), std::move(options)}));
}

absl::StatusOr<TensorResult> Client::Slice(Input input, SliceOptions options,
                                           const CallOptions& call) const {
  return Compute(*session_, SliceStep{std::move(input), std::move(options)}, call);
}

}  // namespace clserve
