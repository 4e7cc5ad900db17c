#include "server/ops/histogram/binning.h"
#include "server/ops/take/take.h"
#include "server/rpc/pipeline/codecs.h"

namespace clserve {
namespace {

absl::Status AddTakeStep(const v1::TakeRequest& request, v1::TakeResponse& response,
                         PipelineCall& pipeline) {
  TakeOptions options;
  if (request.has_fill() || request.fill_remainder() != 0) {
    ASSIGN_OR_RETURN(options.fill, histogram::WithRemainder(
                                       request.fill(), request.fill_remainder(), "fill_remainder"));
  }
  ASSIGN_OR_RETURN(const TensorSpec table, pipeline.AddInput(request.table(), "table"));
  ASSIGN_OR_RETURN(const TensorSpec indices, pipeline.AddInput(request.indices(), "indices"));
  RETURN_IF_ERROR(pipeline.SetOperation(MakeTake(table, indices, options)));
  return pipeline.ReturnValue(*response.mutable_output());
}

const CodecRegistration kTakeCodec(AddTakeStep);

}  // namespace
}  // namespace clserve
