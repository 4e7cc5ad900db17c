#include "proto/wire.h"
#include "server/ops/multiply/multiply.h"
#include "server/rpc/pipeline/codecs.h"

namespace clserve {
namespace {

absl::Status AddMultiplyStep(const v1::MultiplyRequest& request, v1::MultiplyResponse& response,
                             PipelineCall& pipeline) {
  MultiplyOptions options;
  if (request.has_scale()) options.scale = request.scale();
  ASSIGN_OR_RETURN(options.overflow,
                   DecodeEnum(request.overflow(), options.overflow, Overflow::kWrap, "overflow"));
  ASSIGN_OR_RETURN(options.rounding,
                   DecodeEnum(request.rounding(), options.rounding, Rounding::kToZero, "rounding"));
  if (request.output_dtype() != v1::DATA_TYPE_UNSPECIFIED) {
    ASSIGN_OR_RETURN(options.output_dtype, DecodeEnum(request.output_dtype(), DataType::kUint8,
                                                      DataType::kFloat64, "output_dtype"));
  }
  ASSIGN_OR_RETURN(const TensorSpec a, pipeline.AddInput(request.a(), "a"));
  ASSIGN_OR_RETURN(const TensorSpec b, pipeline.AddInput(request.b(), "b"));
  RETURN_IF_ERROR(pipeline.SetOperation(MakeMultiply(a, b, options)));
  return pipeline.ReturnValue(*response.mutable_product());
}

const CodecRegistration kMultiplyCodec(AddMultiplyStep);

}  // namespace
}  // namespace clserve
