// A codec adds one operation's request to a pipeline, and says which field of the response each of
// its outputs goes to. Each has a file of its own, NAME_codec.cc.
#pragma once

#include <optional>
#include <vector>

#include "clserve/v1/compute.pb.h"
#include "server/rpc/pipeline/pipeline_call.h"

namespace clserve {

// The name or handle of the index that `step` searches, or else an empty string.
inline const std::string& IndexOfStep(const v1::Step& step) { return step.knn().index(); }

// Calls the codec of the operation that `step` describes.
absl::Status AddStep(const v1::Step& step, v1::StepResult& result, PipelineCall& pipeline);

absl::Status AddHistogramStep(const v1::HistogramRequest& request, v1::HistogramResponse& response,
                              PipelineCall& pipeline);
absl::Status AddMultiplyStep(const v1::MultiplyRequest& request, v1::MultiplyResponse& response,
                             PipelineCall& pipeline);
absl::Status AddSliceStep(const v1::SliceRequest& request, v1::SliceResponse& response,
                          PipelineCall& pipeline);
absl::Status AddKnnStep(const v1::KnnRequest& request, v1::KnnResponse& response,
                        PipelineCall& pipeline);

// For codecs: a repeated field, and an optional one, as the operations' options hold them.
template <typename Repeated>
auto ToVector(const Repeated& values) {
  return std::vector(values.begin(), values.end());
}

inline std::optional<double> IfPresent(bool present, double value) {
  return present ? std::optional(value) : std::nullopt;
}

}  // namespace clserve
