#pragma once

#include "clserve/v1/compute.pb.h"
#include "server/rpc/pipeline/pipeline_call.h"

namespace clserve {

// Adds the operation that `step` describes to `pipeline`, and says which field of `result` each of
// its outputs goes to.
absl::Status AddStep(const v1::Step& step, v1::StepResult& result, PipelineCall& pipeline);

}  // namespace clserve
