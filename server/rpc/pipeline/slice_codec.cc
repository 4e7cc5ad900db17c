#include "server/ops/slice/slice.h"
#include "server/rpc/pipeline/codecs.h"

namespace clserve {
namespace {

absl::Status AddSliceStep(const v1::SliceRequest& request, v1::SliceResponse& response,
                          PipelineCall& pipeline) {
  const SliceOptions options{
      .begin = ToVector(request.begin()),
      .end = ToVector(request.end()),
      .strides = ToVector(request.strides()),
      .begin_mask = static_cast<uint64_t>(request.begin_mask()),
      .end_mask = static_cast<uint64_t>(request.end_mask()),
      .ellipsis_mask = static_cast<uint64_t>(request.ellipsis_mask()),
      .new_axis_mask = static_cast<uint64_t>(request.new_axis_mask()),
      .shrink_axis_mask = static_cast<uint64_t>(request.shrink_axis_mask()),
  };
  ASSIGN_OR_RETURN(const TensorSpec input, pipeline.AddInput(request.input(), "input"));
  RETURN_IF_ERROR(pipeline.SetOperation(MakeSlice(input, options)));
  return pipeline.ReturnValue(*response.mutable_output());
}

const CodecRegistration kSliceCodec(AddSliceStep);

}  // namespace
}  // namespace clserve
