#include "proto/wire.h"
#include "server/ops/arithmetic/arithmetic.h"
#include "server/rpc/pipeline/codecs.h"

namespace clserve {
namespace {

// Decodes the fields that the three requests share, and adds the operation that `make` gives.
template <typename Request, typename Options, typename Make>
absl::Status AddArithmeticStep(const Request& request, Options options, Make make,
                               v1::Value& result, PipelineCall& pipeline) {
  ASSIGN_OR_RETURN(options.overflow,
                   DecodeEnum(request.overflow(), options.overflow, Overflow::kWrap, "overflow"));
  if (request.output_dtype() != v1::DATA_TYPE_UNSPECIFIED) {
    ASSIGN_OR_RETURN(options.output_dtype, DecodeEnum(request.output_dtype(), DataType::kUint8,
                                                      DataType::kFloat64, "output_dtype"));
  }
  ASSIGN_OR_RETURN(const TensorSpec a, pipeline.AddInput(request.a(), "a"));
  ASSIGN_OR_RETURN(const TensorSpec b, pipeline.AddInput(request.b(), "b"));
  RETURN_IF_ERROR(pipeline.SetOperation(make(a, b, options)));
  return pipeline.ReturnValue(result);
}

absl::Status AddMultiplyStep(const v1::MultiplyRequest& request, v1::MultiplyResponse& response,
                             PipelineCall& pipeline) {
  MultiplyOptions options{
      .a_zero = request.a_zero(), .b_zero = request.b_zero(), .output_zero = request.output_zero()};
  if (request.has_scale()) options.scale = request.scale();
  ASSIGN_OR_RETURN(options.rounding,
                   DecodeEnum(request.rounding(), options.rounding, Rounding::kToZero, "rounding"));
  return AddArithmeticStep(request, options, MakeMultiply, *response.mutable_product(), pipeline);
}

absl::Status AddSumStep(const v1::AddRequest& request, v1::AddResponse& response,
                        PipelineCall& pipeline) {
  return AddArithmeticStep(request, AddOptions(), MakeAdd, *response.mutable_sum(), pipeline);
}

absl::Status AddDifferenceStep(const v1::SubtractRequest& request, v1::SubtractResponse& response,
                               PipelineCall& pipeline) {
  return AddArithmeticStep(request, AddOptions(), MakeSubtract, *response.mutable_difference(),
                           pipeline);
}

const CodecRegistration kMultiplyCodec(AddMultiplyStep);
const CodecRegistration kAddCodec(AddSumStep);
const CodecRegistration kSubtractCodec(AddDifferenceStep);

}  // namespace
}  // namespace clserve
