#include "server/rpc/pipeline/spread_steps.h"

#include "absl/strings/str_join.h"
#include "server/cluster/parcel.h"
#include "server/cluster/ranges.h"
#include "server/ops/knn/spread/device_shares.h"
#include "server/rpc/call_support.h"
#include "server/rpc/pipeline/spread_search.h"

namespace clserve {
namespace {

using knn::Reach;

// The inputs of one step, in host memory.
class HostInputs {
 public:
  HostInputs(const Job& job, size_t step, Call& call, Services& services)
      : job_(job), step_(step), call_(call), services_(services) {}

  // Runs the earlier steps, if this one uses any of their outputs. The job will run them again.
  Task<> RunEarlierSteps() {
    Job earlier;
    for (const auto& input : job_.steps[step_].inputs) {
      const auto* source = std::get_if<OutputRef>(&input);
      if (source == nullptr) continue;
      const TensorSpec spec = job_.steps[source->step].operation->OutputSpecs()[source->output];
      Tensor& output = outputs_[*source];
      CO_ASSIGN_OR_RETURN(output, AllocateTensor(spec, services_.host_budget));
      JobResult& result = earlier.results.emplace_back();
      result.source = *source;
      result.target = output.data;
    }
    if (earlier.results.empty()) co_return absl::OkStatus();
    earlier.steps.assign(job_.steps.begin(), job_.steps.begin() + step_);
    earlier.device_selector = job_.device_selector;
    co_return co_await RunForCall(earlier, call_, services_);
  }

  Task<absl::StatusOr<std::vector<Tensor>>> OfOperation() {
    std::vector<Tensor> tensors;
    for (const auto& input : job_.steps[step_].inputs) {
      Tensor& tensor = tensors.emplace_back();
      if (const auto* source = std::get_if<OutputRef>(&input)) {
        tensor = outputs_.at(*source);
      } else {
        CO_ASSIGN_OR_RETURN(tensor, co_await ToHost(std::get<ValuePtr>(input), services_));
      }
    }
    co_return tensors;
  }

  // Empties each value of `request`, its filter's too, leaving a tensor to be filled in.
  Task<absl::StatusOr<std::vector<Tensor>>> TakeFrom(v1::Step& request) {
    std::vector<Tensor> tensors;
    for (Message* field : FieldsOfType(request, *v1::Value::descriptor())) {
      auto& value = static_cast<v1::Value&>(*field);
      const auto given = std::make_shared<v1::Value>();
      given->Swap(&value);
      value.mutable_tensor();
      Tensor& tensor = tensors.emplace_back();
      if (given->has_step()) {
        tensor = outputs_.at(SourceOf(given->step()));
        continue;
      }
      CO_ASSIGN_OR_RETURN(const ValuePtr decoded, DecodeValue(*given, "value", services_));
      CO_ASSIGN_OR_RETURN(tensor, co_await ToHost(decoded, services_));
      // The data may belong to the message, or to what was decoded from it.
      tensor.data = tensor.data.AlsoOwning(given);
    }
    co_return tensors;
  }

 private:
  static OutputRef SourceOf(const auto& step) { return {step.index(), step.output()}; }

  const Job& job_;
  const size_t step_;
  Call& call_;
  Services& services_;
  std::map<OutputRef, Tensor> outputs_;
};

// Makes a search ask for exactly this generation.
void FixGeneration(v1::Step& step, uint64_t generation) {
  Message& search = *v1::Step::GetReflection()->MutableMessage(
      &step, v1::Step::descriptor()->FindFieldByNumber(step.operation_case()));
  Message& freshness = *search.GetReflection()->MutableMessage(
      &search, search.GetDescriptor()->FindFieldByName("freshness"));
  freshness.Clear();
  static_cast<v1::Freshness&>(freshness).set_at_generation(generation);
}

Task<absl::StatusOr<PartResult>> SearchInGroup(SpreadSearch& search, const v1::Step& step,
                                               uint64_t generation, HostInputs& inputs,
                                               const Group& group) {
  group::PartRequest request;
  *request.mutable_step() = step;
  request.set_directory_id(group.directory_id());
  FixGeneration(*request.mutable_step(), generation);
  CO_ASSIGN_OR_RETURN(const std::vector<Tensor> tensors,
                      co_await inputs.TakeFrom(*request.mutable_step()));
  std::vector<Bytes> chunks = PackParcel(request, tensors, kRequestChunkBytes);
  Task<absl::StatusOr<PartResult>> all = search.InGroup(std::move(request), std::move(chunks));
  co_return co_await all;
}

// False if the step is not spread.
Task<absl::StatusOr<bool>> RunIfSpread(Job& job, size_t position, const v1::Step& request,
                                       const std::vector<const Device*>& devices, Call& call,
                                       Services& services) {
  JobStep& step = job.steps[position];
  const std::optional<Division> division = Division::Of(step.operation);
  if (!division) co_return false;
  const IndexInfo& info = division->snapshot().info;
  const Reach reach = knn::ReachOf(info, knn::PositionCount(division->snapshot()), devices,
                                   services.group != nullptr);
  if (reach == Reach::kOneDevice) co_return false;

  HostInputs inputs(job, position, call, services);
  CO_RETURN_IF_ERROR(co_await inputs.RunEarlierSteps());
  CO_ASSIGN_OR_RETURN(const Budget::Lease counted, CountJobOf(call));
  CO_ASSIGN_OR_RETURN(std::vector<Tensor> tensors, co_await inputs.OfOperation());
  SpreadSearch search(*division, std::move(tensors), devices, call, services);
  Task<absl::StatusOr<PartResult>> parts =
      reach == Reach::kGroup
          ? SearchInGroup(search, request, info.generation, inputs, *services.group)
          : search.OnDevices(RowShare());
  const absl::StatusOr<PartResult> result = co_await parts;
  CO_RETURN_IF_ERROR(InStep(static_cast<int>(position), job.steps.size(), result.status()));
  CO_ASSIGN_OR_RETURN(step.operation, division->Finish(*result, services.host_budget));
  step.inputs.clear();
  co_return true;
}

}  // namespace

Task<absl::StatusOr<Execution>> RunSpreadSteps(Job& job, std::span<const v1::Step* const> requests,
                                               Call& call, Services& services) {
  Execution spent;
  if (services.group == nullptr && services.scheduler.queues().size() == 1) co_return spent;
  CO_ASSIGN_OR_RETURN(const std::vector<const Device*> devices,
                      services.scheduler.DevicesOf(job.device_selector));
  for (size_t i = 0; i < job.steps.size(); ++i) {
    const Clock::time_point start = Clock::now();
    CO_ASSIGN_OR_RETURN(const bool was_spread,
                        co_await RunIfSpread(job, i, *requests[i], devices, call, services));
    if (!was_spread) continue;
    spent.compute_seconds += SecondsSince(start);
    spent.device = absl::StrJoin(
        devices, ",", [](std::string* out, const Device* device) { *out += device->facts().id; });
  }
  co_return spent;
}

Task<absl::StatusOr<PartResult>> RunPartForPeer(const Job& job, RowShare share, Call& call,
                                                Services& services) {
  const std::optional<Division> division = Division::Of(job.steps[0].operation);
  if (!division) co_return Invalid("step is not a search of an index that can be divided");
  CO_RETURN_IF_ERROR(CheckRanges(share, division->snapshot().info));
  CO_ASSIGN_OR_RETURN(const Budget::Lease counted, CountJobOf(call));
  CO_ASSIGN_OR_RETURN(std::vector<const Device*> devices, services.scheduler.DevicesOf(""));
  HostInputs inputs(job, 0, call, services);
  CO_ASSIGN_OR_RETURN(std::vector<Tensor> tensors, co_await inputs.OfOperation());
  SpreadSearch search(*division, std::move(tensors), std::move(devices), call, services);
  Task<absl::StatusOr<PartResult>> parts = search.OnDevices(share);
  co_return co_await parts;
}

}  // namespace clserve
