// For each operation: adds the step that `request` describes to `pipeline`, and says which field of
// `response` each result goes to.
#pragma once

#include "clserve/v1/compute.pb.h"
#include "server/rpc/pipeline_call.h"

namespace clserve {

absl::Status AddStep(const v1::HistogramRequest& request, v1::HistogramResponse& response,
                     PipelineCall& pipeline);
absl::Status AddStep(const v1::MultiplyRequest& request, v1::MultiplyResponse& response,
                     PipelineCall& pipeline);
absl::Status AddStep(const v1::SliceRequest& request, v1::SliceResponse& response,
                     PipelineCall& pipeline);
absl::Status AddStep(const v1::KnnRequest& request, v1::KnnResponse& response,
                     PipelineCall& pipeline);

}  // namespace clserve
