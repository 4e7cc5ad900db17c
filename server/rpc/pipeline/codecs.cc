#include "server/rpc/pipeline/codecs.h"

namespace clserve {

absl::Status AddStep(const v1::Step& step, v1::StepResult& result, PipelineCall& pipeline) {
  switch (step.operation_case()) {
    case v1::Step::kHistogram:
      return AddHistogramStep(step.histogram(), *result.mutable_histogram(), pipeline);
    case v1::Step::kMultiply:
      return AddMultiplyStep(step.multiply(), *result.mutable_multiply(), pipeline);
    case v1::Step::kSlice:
      return AddSliceStep(step.slice(), *result.mutable_slice(), pipeline);
    case v1::Step::kKnn:
      return AddKnnStep(step.knn(), *result.mutable_knn(), pipeline);
    case v1::Step::OPERATION_NOT_SET:
      break;
  }
  return Invalid("no operation is set");
}

}  // namespace clserve
