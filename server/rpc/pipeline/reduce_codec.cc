#include "proto/wire.h"
#include "server/ops/reduce/reduce.h"
#include "server/rpc/pipeline/codecs.h"

namespace clserve {
namespace {

absl::Status AddReduceStep(const v1::ReduceRequest& request, v1::ReduceResponse& response,
                           PipelineCall& pipeline) {
  ReduceOptions options{.axes = ToVector(request.axes())};
  ASSIGN_OR_RETURN(options.reduction, DecodeEnum(request.reduction(), options.reduction,
                                                 Reduction::kMax, "reduction"));
  ASSIGN_OR_RETURN(const TensorSpec input, pipeline.AddInput(request.input(), "input"));
  RETURN_IF_ERROR(pipeline.SetOperation(MakeReduce(input, options)));
  return pipeline.ReturnValue(*response.mutable_output());
}

const CodecRegistration kReduceCodec(AddReduceStep);

}  // namespace
}  // namespace clserve
