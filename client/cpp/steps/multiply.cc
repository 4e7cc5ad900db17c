#include "client/cpp/steps/step.h"
#include "clserve/v1/multiply.pb.h"

namespace clserve {
namespace client_internal {
namespace {

struct MultiplyStep {
  using Request = v1::MultiplyRequest;
  using Response = v1::MultiplyResponse;
  using Result = TensorResult;

  void Encode(Request& request, Exchange& exchange) const {
    exchange.AddInput(a, *request.mutable_a(), "a");
    exchange.AddInput(b, *request.mutable_b(), "b");
    request.set_scale(options.scale);
    request.set_overflow(static_cast<v1::Overflow>(options.overflow));
    request.set_rounding(static_cast<v1::Rounding>(options.rounding));
    if (options.output_dtype) {
      request.set_output_dtype(static_cast<v1::DataType>(*options.output_dtype));
    }
  }

  static void Decode(Response& response, Result& result, Exchange& exchange) {
    exchange.AddOutput(*response.mutable_product(), result.output);
  }

  Input a;
  Input b;
  MultiplyOptions options;
};

}  // namespace
}  // namespace client_internal

using namespace client_internal;

StepOutput Pipeline::Multiply(Input a, Input b, MultiplyOptions options) {
  return Add(Step::Of(MultiplyStep{Checked(std::move(a)), Checked(std::move(b)), options}));
}

absl::StatusOr<TensorResult> Client::Multiply(Input a, Input b, MultiplyOptions options,
                                              const CallOptions& call) const {
  return Compute(*session_, MultiplyStep{std::move(a), std::move(b), options}, call);
}

}  // namespace clserve
