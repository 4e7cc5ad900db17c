// Pipelines: several steps in one call.
#include <algorithm>
#include <atomic>

#include "client/cpp/steps/step.h"
#include "clserve/v1/compute.pb.h"

namespace clserve {
namespace client_internal {
namespace {

using google::protobuf::Descriptor;

// The operation's own message, within a v1::Step or a v1::StepResult.
Message& FieldFor(const Step& step, google::protobuf::Message& wire) {
  const Descriptor& operations = *v1::Step::descriptor();
  int i = 0;
  while (operations.field(i)->message_type() != step.request_type) ++i;
  return *wire.GetReflection()->MutableMessage(
      &wire, wire.GetDescriptor()->FindFieldByNumber(operations.field(i)->number()));
}

absl::Status ForeignOutput() {
  return Invalid("a step's output can only be used with the pipeline that has the step");
}

// A whole pipeline as one operation, in the form that Compute takes.
struct AllSteps {
  using Request = v1::RunRequest;
  using Response = v1::RunResponse;
  using Result = RunResult;

  void Encode(Request& request, Exchange& exchange) const {
    for (const auto& step : steps) step->encode(FieldFor(*step, *request.add_steps()), exchange);
    request.mutable_return_steps()->Add(returned.begin(), returned.end());
    if (!returned.empty()) exchange.ExpectSteps(returned.size());
  }

  void Decode(Response& response, Result& run, Exchange& exchange) const {
    // Sized first, because the exchange points into the results.
    run.results.resize(response.results_size());
    for (int i = 0; i < response.results_size(); ++i) {
      const Step& step = *steps.at(returned.empty() ? steps.size() - 1 : returned.at(i));
      step.decode(FieldFor(step, *response.mutable_results(i)), run.results[i], exchange);
    }
  }

  const std::vector<std::shared_ptr<const Step>>& steps;
  const std::vector<int>& returned;
};

}  // namespace

std::string MethodTaking(const Descriptor* request_type) {
  const auto& service = *v1::Step::descriptor()->file()->FindServiceByName("Compute");
  int i = 0;
  while (service.method(i)->input_type() != request_type) ++i;
  return absl::StrCat("/", service.full_name(), "/", service.method(i)->name());
}

}  // namespace client_internal

using namespace client_internal;

StepOutput Pipeline::Append(Step step) {
  static std::atomic<uint64_t> last_step_id = 0;
  steps_.push_back(std::make_shared<const Step>(std::move(step)));
  step_ids_.push_back(++last_step_id);
  return {.index = static_cast<int>(steps_.size()) - 1, .step_id = step_ids_.back()};
}

bool Pipeline::Owns(const StepOutput& output) const {
  return output.step_id == 0 || std::ranges::find(step_ids_, output.step_id) != step_ids_.end();
}

Input Pipeline::Checked(Input input) {
  const auto* output = std::get_if<StepOutput>(&input);
  if (output != nullptr && !Owns(*output)) first_error_.Update(ForeignOutput());
  return input;
}

std::optional<Input> Pipeline::CheckedIfAny(std::optional<Input> input) {
  if (input) input = Checked(*std::move(input));
  return input;
}

Searched Pipeline::CheckedSearched(Searched searched) {
  searched.points = CheckedIfAny(std::move(searched.points));
  for (std::optional<IdList>* ids : {&searched.selection.allow_ids, &searched.selection.deny_ids}) {
    if (auto* input = *ids ? std::get_if<Input>(&**ids) : nullptr) *input = Checked(*input);
  }
  return searched;
}

void Pipeline::Return(StepOutput step) {
  if (!Owns(step)) first_error_.Update(ForeignOutput());
  returned_.push_back(step.index);
}

absl::StatusOr<RunResult> Client::Run(const Pipeline& pipeline, const CallOptions& call) const {
  RETURN_IF_ERROR(pipeline.first_error_);
  return Compute(*session_, AllSteps{pipeline.steps_, pipeline.returned_}, call);
}

}  // namespace clserve
