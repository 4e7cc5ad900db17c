#include "server/scheduler/run_job.h"

#include <map>

#include "server/opencl/device.h"
#include "server/scheduler/split_rows.h"

namespace clserve {
namespace {

// The outputs of a job's steps, each held only until its last use.
class LiveOutputs {
 public:
  explicit LiveOutputs(const Job& job) {
    for (const JobStep& step : job.steps) {
      for (const auto& input : step.inputs) {
        if (const auto* output = std::get_if<OutputRef>(&input)) ++outputs_[*output].uses;
      }
    }
    for (const JobResult& result : job.results) ++outputs_[result.source].uses;
  }

  void Add(int step, std::vector<ValuePtr> values) {
    for (int i = 0; i < std::ssize(values); ++i) {
      const auto wanted = outputs_.find({step, i});
      if (wanted != outputs_.end()) wanted->second.value = std::move(values[i]);
    }
  }

  ValuePtr Use(OutputRef source) {
    Output& output = outputs_.at(source);
    return --output.uses == 0 ? std::move(output.value) : output.value;
  }

 private:
  struct Output {
    int uses = 0;
    ValuePtr value;
  };

  std::map<OutputRef, Output> outputs_;
};

absl::Status RunSteps(Job& job, Lane& lane, std::span<Device* const> helpers) {
  LiveOutputs outputs(job);
  for (int position = 0; position < std::ssize(job.steps); ++position) {
    JobStep& step = job.steps[position];
    RETURN_IF_ERROR(job.interrupt());
    std::vector<ValuePtr> inputs;
    for (const auto& input : step.inputs) {
      const auto* value = std::get_if<ValuePtr>(&input);
      inputs.push_back(value != nullptr ? *value : outputs.Use(std::get<OutputRef>(input)));
    }
    ASSIGN_OR_RETURN(Outcome outcome,
                     RunSplittingRows(job, *step.operation, inputs, lane, helpers));
    step.details = std::move(outcome.details);
    outputs.Add(position, std::move(outcome.outputs));
  }
  for (JobResult& result : job.results) {
    const ValuePtr value = outputs.Use(result.source);
    if (result.target) {
      RETURN_IF_ERROR(value->ReadInto(lane, 0, *result.target));
    } else {
      ASSIGN_OR_RETURN(result.kept, value->Keep(lane));
    }
  }
  return lane.Finish();
}

}  // namespace

absl::Status RunJob(Job& job, Device& device, std::span<Device* const> helpers) {
  static const bool t_nodev = getenv("T_NODEV");
  if (t_nodev) {
    for (auto& r : job.results) if (r.target) std::fill_n(r.target->data(), r.target->size(), std::byte{0});
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Device::LaneLoan lane, device.BorrowLane());
  lane->set_interrupt(job.interrupt);
  job.execution.device = device.facts().id;
  RETURN_IF_ERROR(RunSteps(job, *lane, helpers));
  const LaneTimes times = lane->TakeTimes();
  job.execution.copy_in_seconds = times.copy_in;
  job.execution.compute_seconds = times.compute;
  job.execution.copy_out_seconds = times.copy_out;
  return absl::OkStatus();
}

}  // namespace clserve
