#include "client/cpp/steps/step.h"
#include "clserve/v1/add.pb.h"
#include "clserve/v1/multiply.pb.h"

namespace clserve {
namespace client_internal {
namespace {

// The fields that the three requests share.
void EncodeOperands(const auto& step, auto& request, Exchange& exchange) {
  exchange.AddInput(step.a, *request.mutable_a(), "a");
  exchange.AddInput(step.b, *request.mutable_b(), "b");
  request.set_overflow(static_cast<v1::Overflow>(step.options.overflow));
  if (step.options.output_dtype) {
    request.set_output_dtype(static_cast<v1::DataType>(*step.options.output_dtype));
  }
}

struct MultiplyStep {
  using Request = v1::MultiplyRequest;
  using Response = v1::MultiplyResponse;
  using Result = TensorResult;

  void Encode(Request& request, Exchange& exchange) const {
    EncodeOperands(*this, request, exchange);
    request.set_scale(options.scale);
    request.set_rounding(static_cast<v1::Rounding>(options.rounding));
    request.set_a_zero(options.a_zero);
    request.set_b_zero(options.b_zero);
    request.set_output_zero(options.output_zero);
  }

  static void Decode(Response& response, Result& result, Exchange& exchange) {
    exchange.AddOutput(*response.mutable_product(), result.output);
  }

  Input a;
  Input b;
  MultiplyOptions options;
};

struct AddStep {
  using Request = v1::AddRequest;
  using Response = v1::AddResponse;
  using Result = TensorResult;

  void Encode(Request& request, Exchange& exchange) const {
    EncodeOperands(*this, request, exchange);
  }

  static void Decode(Response& response, Result& result, Exchange& exchange) {
    exchange.AddOutput(*response.mutable_sum(), result.output);
  }

  Input a;
  Input b;
  AddOptions options;
};

struct SubtractStep {
  using Request = v1::SubtractRequest;
  using Response = v1::SubtractResponse;
  using Result = TensorResult;

  void Encode(Request& request, Exchange& exchange) const {
    EncodeOperands(*this, request, exchange);
  }

  static void Decode(Response& response, Result& result, Exchange& exchange) {
    exchange.AddOutput(*response.mutable_difference(), result.output);
  }

  Input a;
  Input b;
  AddOptions options;
};

}  // namespace
}  // namespace client_internal

using namespace client_internal;

StepOutput Pipeline::Multiply(Input a, Input b, MultiplyOptions options) {
  return Append(Step::Of(MultiplyStep{Checked(std::move(a)), Checked(std::move(b)), options}));
}

absl::StatusOr<TensorResult> Client::Multiply(Input a, Input b, MultiplyOptions options,
                                              const CallOptions& call) const {
  return Compute(*session_, MultiplyStep{std::move(a), std::move(b), options}, call);
}

StepOutput Pipeline::Add(Input a, Input b, AddOptions options) {
  return Append(Step::Of(AddStep{Checked(std::move(a)), Checked(std::move(b)), options}));
}

absl::StatusOr<TensorResult> Client::Add(Input a, Input b, AddOptions options,
                                         const CallOptions& call) const {
  return Compute(*session_, AddStep{std::move(a), std::move(b), options}, call);
}

StepOutput Pipeline::Subtract(Input a, Input b, AddOptions options) {
  return Append(Step::Of(SubtractStep{Checked(std::move(a)), Checked(std::move(b)), options}));
}

absl::StatusOr<TensorResult> Client::Subtract(Input a, Input b, AddOptions options,
                                              const CallOptions& call) const {
  return Compute(*session_, SubtractStep{std::move(a), std::move(b), options}, call);
}

}  // namespace clserve
