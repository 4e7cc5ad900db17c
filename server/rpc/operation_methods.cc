// The four operations and Run. A single operation is a pipeline of one step.
#include <algorithm>

#include "server/rpc/codecs.h"
#include "server/rpc/methods.h"

namespace clserve {
namespace {

constexpr int kMaxSteps = 64;

template <typename Request, typename Response>
absl::Status AddSteps(const Request& request, Response& response, PipelineCall& pipeline) {
  RETURN_IF_ERROR(
      pipeline.BeginStep({.keep = request.keep(), .lease_seconds = request.lease_seconds()}));
  return AddStep(request, response, pipeline);
}

absl::Status AddRunStep(const v1::RunRequest& run, const v1::Step& step, bool returned,
                        v1::StepResult& result, PipelineCall& pipeline) {
  const auto add = [&](const auto& request, auto* response) -> absl::Status {
    if (!request.device().empty() || request.has_delivery()) {
      return Invalid("device and delivery are set on the RunRequest, not on a step");
    }
    RETURN_IF_ERROR(pipeline.BeginStep(
        {returned, run.keep() || request.keep(),
         request.lease_seconds() != 0 ? request.lease_seconds() : run.lease_seconds()}));
    return AddStep(request, *response, pipeline);
  };
  if (step.has_histogram()) return add(step.histogram(), result.mutable_histogram());
  if (step.has_multiply()) return add(step.multiply(), result.mutable_multiply());
  if (step.has_slice()) return add(step.slice(), result.mutable_slice());
  if (step.has_knn()) return add(step.knn(), result.mutable_knn());
  return Invalid("no operation is set");
}

absl::Status AddSteps(const v1::RunRequest& request, v1::RunResponse& response,
                      PipelineCall& pipeline) {
  const int steps = request.steps_size();
  if (steps < 1 || steps > kMaxSteps) {
    return Invalid("steps has ", steps, " entries; a pipeline has 1 to ", kMaxSteps);
  }
  std::vector<int> returned(request.return_steps().begin(), request.return_steps().end());
  if (returned.empty()) returned.push_back(steps - 1);
  std::vector<v1::StepResult*> results(steps);
  for (const int step : returned) {
    if (step < 0 || step >= steps || results[step] != nullptr) {
      return Invalid("return_steps has ", step, "; each of 0 to ", steps - 1, " may appear once");
    }
    results[step] = response.add_results();
  }
  for (int i = 0; i < steps; ++i) {
    v1::StepResult unused;
    const absl::Status status = AddRunStep(request, request.steps(i), results[i] != nullptr,
                                           results[i] != nullptr ? *results[i] : unused, pipeline);
    if (!status.ok()) return {status.code(), absl::StrCat("steps[", i, "]: ", status.message())};
  }
  return absl::OkStatus();
}

template <typename Request, typename Response>
Task<> RunOperation(Call& call, Services& services) {
  Request request;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  // Most calls never block. One that must load an index starts over on a thread that may.
  for (bool may_block = false;; may_block = true) {
    Response response;
    PipelineCall pipeline(call, services, may_block);
    CO_RETURN_IF_ERROR(pipeline.Start(request.device(), request.delivery()));
    const absl::Status added = AddSteps(request, response, pipeline);
    if (!pipeline.needs_disk()) {
      CO_RETURN_IF_ERROR(added);
      co_return co_await pipeline.Run(response, *response.mutable_execution());
    }
    co_await ResumeOn(services.pool);
  }
}

}  // namespace

std::vector<Method> OperationMethods() {
  return {
      {ComputePath("Histogram"), RunOperation<v1::HistogramRequest, v1::HistogramResponse>},
      {ComputePath("Multiply"), RunOperation<v1::MultiplyRequest, v1::MultiplyResponse>},
      {ComputePath("Slice"), RunOperation<v1::SliceRequest, v1::SliceResponse>},
      {ComputePath("Knn"), RunOperation<v1::KnnRequest, v1::KnnResponse>},
      {ComputePath("Run"), RunOperation<v1::RunRequest, v1::RunResponse>},
  };
}

}  // namespace clserve
