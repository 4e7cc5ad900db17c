// Run, and a method for each field of Step: a single operation is a pipeline of one step.
#include "absl/functional/function_ref.h"
#include "server/rpc/methods/methods.h"
#include "server/rpc/pipeline/search_codec.h"

namespace clserve {
namespace {

using google::protobuf::FieldDescriptor;

constexpr int kMaxSteps = 64;

// `add_steps` decodes `steps`, once their indexes have been looked up.
Task<> RunPipeline(const CommonFields& common, std::span<const v1::Step* const> steps,
                   const Message& response, v1::Execution& execution,
                   absl::FunctionRef<absl::Status(PipelineCall&)> add_steps, Call& call,
                   Services& services) {
  PipelineCall pipeline(call, services);
  CO_RETURN_IF_ERROR(pipeline.Start(common.device, common.delivery));
  for (const v1::Step* step : steps) CO_RETURN_IF_ERROR(co_await PrepareSearch(*step, pipeline));
  if (pipeline.decodes_slowly()) co_await ResumeOn(services.pool);
  CO_RETURN_IF_ERROR(add_steps(pipeline));
  co_return co_await pipeline.Run(steps, response, execution);
}

// `in_step` and `in_result` are the operation's fields in those two messages.
Task<> RunOneStep(const FieldDescriptor* in_step, const FieldDescriptor* in_result, Call& call,
                  Services& services) {
  v1::Step step;
  v1::StepResult result;
  Message& request = *v1::Step::GetReflection()->MutableMessage(&step, in_step);
  Message& response = *v1::StepResult::GetReflection()->MutableMessage(&result, in_result);
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  const Codec& codec = CodecOf(request);
  const CommonFields common = codec.common_fields(request);
  const auto add_step = [&](PipelineCall& pipeline) {
    RETURN_IF_ERROR(
        pipeline.BeginStep({.keep = common.keep, .lease_seconds = common.lease_seconds}));
    return codec.add_step(request, response, pipeline);
  };
  const v1::Step* const steps[] = {&step};
  co_return co_await RunPipeline(common, steps, response, codec.execution(response), add_step, call,
                                 services);
}

// `result` is null for a step that is not returned.
absl::Status AddStepOfRun(const v1::RunRequest& run, const v1::Step& step, v1::StepResult* result,
                          PipelineCall& pipeline) {
  const FieldDescriptor* operation =
      v1::Step::descriptor()->FindFieldByNumber(step.operation_case());
  if (operation == nullptr) return Invalid("no operation is set");
  const Message& request = v1::Step::GetReflection()->GetMessage(step, operation);
  const CommonFields own = CodecOf(request).common_fields(request);
  if (!own.device.empty() || own.has_delivery) {
    return Invalid("device and delivery are set on the RunRequest, not on a step");
  }
  RETURN_IF_ERROR(pipeline.BeginStep(
      {.returned = result != nullptr,
       .keep = run.keep() || own.keep,
       .lease_seconds = own.lease_seconds != 0 ? own.lease_seconds : run.lease_seconds()}));
  v1::StepResult unused;
  return AddStep(step, result != nullptr ? *result : unused, pipeline);
}

absl::Status AddStepsOfRun(const v1::RunRequest& request, v1::RunResponse& response,
                           PipelineCall& pipeline) {
  const int steps = request.steps_size();
  const std::vector<int> returned =
      request.return_steps().empty() ? std::vector{steps - 1} : ToVector(request.return_steps());
  std::vector<v1::StepResult*> results(steps);
  for (const int step : returned) {
    if (step < 0 || step >= steps || results[step] != nullptr) {
      return Invalid("return_steps has ", step, "; each of 0 to ", steps - 1, " may appear once");
    }
    results[step] = response.add_results();
  }
  for (int i = 0; i < steps; ++i) {
    RETURN_IF_ERROR(
        InStep(i, steps, AddStepOfRun(request, request.steps(i), results[i], pipeline)));
  }
  return absl::OkStatus();
}

Task<> RunSteps(Call& call, Services& services) {
  v1::RunRequest request;
  v1::RunResponse response;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  const std::span steps(request.steps().data(), request.steps_size());
  if (steps.empty() || steps.size() > kMaxSteps) {
    co_return Invalid("steps has ", steps.size(), " entries; a pipeline has 1 to ", kMaxSteps);
  }
  const CommonFields common = CommonFields::Of(request);
  const auto add_steps = [&](PipelineCall& pipeline) {
    return AddStepsOfRun(request, response, pipeline);
  };
  co_return co_await RunPipeline(common, steps, response, *response.mutable_execution(), add_steps,
                                 call, services);
}

}  // namespace

std::vector<Method> OperationMethods() {
  std::vector<Method> methods = {{ComputePath("Run"), RunSteps}};
  const google::protobuf::Descriptor& step = *v1::Step::descriptor();
  const google::protobuf::ServiceDescriptor& compute = *step.file()->FindServiceByName("Compute");
  for (int i = 0; i < step.field_count(); ++i) {
    for (int j = 0; j < compute.method_count(); ++j) {
      if (compute.method(j)->input_type() != step.field(i)->message_type()) continue;
      const FieldDescriptor* in_result =
          v1::StepResult::descriptor()->FindFieldByNumber(step.field(i)->number());
      methods.push_back({ComputePath(compute.method(j)->name()),
                         std::bind_front(RunOneStep, step.field(i), in_result)});
    }
  }
  return methods;
}

}  // namespace clserve
