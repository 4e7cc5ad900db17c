#include "server/scheduler/job_cost.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"

namespace clserve {
namespace {

// Bytes a second, as round figures for an H100 and for two cores.
constexpr double kGpuMemorySpeed = 2000e9;
constexpr double kCpuMemorySpeed = 5e9;
constexpr double kBusSpeed = 25e9;

absl::Status TooLarge(absl::string_view what, size_t bytes, absl::string_view where, size_t limit) {
  return absl::ResourceExhaustedError(absl::StrCat(what, " would take ", FormatBytes(bytes), "; ",
                                                   where, " is ", FormatBytes(limit)));
}

absl::Status CheckFits(const MemoryNeed& need, const Device& device) {
  const DeviceFacts& facts = device.facts();
  if (need.TotalDeviceBytes() > facts.budget_bytes) {
    return TooLarge("the inputs, outputs and working memory together", need.TotalDeviceBytes(),
                    "the budget of " + facts.id, facts.budget_bytes);
  }
  if (need.host_bytes > device.host_budget().limit()) {
    return TooLarge("what the call holds in host memory", need.host_bytes,
                    "the share of --host-memory for values", device.host_budget().limit());
  }
  return absl::OkStatus();
}

// Goes through a job's steps in order, as RunJobs will, and follows which outputs are alive.
class JobPlanner {
 public:
  JobPlanner(const Job& job, const Device& device) : job_(job), device_(device) {}

  absl::StatusOr<JobCost> Plan() {
    for (int step = 0; step < std::ssize(job_.steps); ++step) {
      RETURN_IF_ERROR(InStep(step, job_.steps.size(), PlanStep(step)));
    }
    for (const JobResult& result : job_.results) {
      copied_bytes_ += result.target ? result.target->size() : 0;
    }
    cost_.seconds += device_.facts().is_cpu
                         ? (touched_bytes_ + copied_bytes_) / kCpuMemorySpeed
                         : touched_bytes_ / kGpuMemorySpeed + copied_bytes_ / kBusSpeed;
    return std::move(cost_);
  }

 private:
  // An output of a step that has been planned.
  struct Output {
    OutputRef source;
    TensorSpec spec;
    // The last step that needs it, or the number of steps if it is a result.
    int last_use;
    // The most that it may take in each place, given what its step planned there.
    size_t device_bytes;
    size_t host_bytes;
  };

  absl::Status PlanStep(int position) {
    const JobStep& step = job_.steps[position];
    const auto inputs = DescribeInputs(step);
    absl::InlinedVector<PlannedOutput, 3> outputs;
    absl::InlinedVector<int, 3> last_uses;
    for (TensorSpec& spec : step.operation->OutputSpecs()) {
      const OutputRef source{position, static_cast<int>(outputs.size())};
      outputs.push_back({.spec = std::move(spec)});
      last_uses.push_back(FindUses(source, outputs.back()));
    }
    ASSIGN_OR_RETURN(MemoryNeed own, step.operation->PlanMemory(device_, inputs, outputs));
    cost_.seconds += step.operation->ExtraSeconds(device_.facts());

    MemoryNeed need = own;
    for (const Output& alive : outputs_) {
      if (alive.last_use < position) continue;
      need.device_bytes += alive.device_bytes;
      need.host_bytes += alive.host_bytes;
    }
    RETURN_IF_ERROR(CheckFits(need, device_));
    Include(need);

    for (int i = 0; i < std::ssize(outputs); ++i) {
      const size_t bytes = outputs[i].spec.bytes();
      touched_bytes_ += bytes;
      if (position + 1 == std::ssize(job_.steps)) continue;
      outputs_.push_back({{position, i},
                          std::move(outputs[i].spec),
                          last_uses[i],
                          bytes <= own.device_bytes ? bytes : 0,
                          bytes <= own.host_bytes ? bytes : 0});
    }
    return absl::OkStatus();
  }

  // Makes the job's need enough for one more step.
  void Include(const MemoryNeed& step) {
    MemoryNeed& job = cost_.memory;
    largest_step_bytes_ = std::max(largest_step_bytes_, step.TotalDeviceBytes());
    job.Cover(step);
    // Steps hold their shared things one after another, so the sum of them may be far too much.
    if (job.TotalDeviceBytes() >
        std::max(largest_step_bytes_, LongJobBytes(device_.facts().budget_bytes))) {
      job.shared.clear();
      job.device_bytes = largest_step_bytes_;
    }
  }

  absl::InlinedVector<PlannedInput, 2> DescribeInputs(const JobStep& step) {
    absl::InlinedVector<PlannedInput, 2> inputs;
    for (const auto& input : step.inputs) {
      if (const auto* value = std::get_if<ValuePtr>(&input)) {
        inputs.push_back({(*value)->spec(), (*value)->IsOn(device_), value->get()});
      } else {
        const Output& output =
            *std::ranges::find(outputs_, std::get<OutputRef>(input), &Output::source);
        inputs.push_back({output.spec, output.device_bytes > 0});
      }
      touched_bytes_ += inputs.back().spec.bytes();
      copied_bytes_ += inputs.back().on_device ? 0 : inputs.back().spec.bytes();
    }
    return inputs;
  }

  // Fills in where `output` goes, and returns its last use.
  int FindUses(OutputRef source, PlannedOutput& output) const {
    int last_use = source.step;
    for (int later = source.step + 1; later < std::ssize(job_.steps); ++later) {
      for (const auto& input : job_.steps[later].inputs) {
        const auto* used = std::get_if<OutputRef>(&input);
        if (used != nullptr && *used == source) last_use = later;
      }
    }
    output.used_later = last_use > source.step;
    for (const JobResult& result : job_.results) {
      if (result.source != source) continue;
      (result.target ? output.returned : output.kept) = true;
      last_use = static_cast<int>(job_.steps.size());
    }
    return last_use;
  }

  const Job& job_;
  const Device& device_;
  std::vector<Output> outputs_;
  JobCost cost_;
  size_t largest_step_bytes_ = 0;
  double touched_bytes_ = 0;
  double copied_bytes_ = 0;
};

}  // namespace

absl::StatusOr<JobCost> PlanJob(const Job& job, const Device& device) {
  return JobPlanner(job, device).Plan();
}

absl::StatusOr<MemoryNeed> PlanRows(const Operation& operation, std::span<const ValuePtr> inputs,
                                    int64_t rows, const Device& device) {
  const TensorSpec last = WithRows(inputs.back()->spec(), rows);
  std::vector<PlannedInput> described;
  for (const ValuePtr& input : inputs.first(inputs.size() - 1)) {
    described.push_back({input->spec(), input->IsOn(device), input.get()});
  }
  described.push_back({last});
  std::vector<PlannedOutput> outputs;
  for (TensorSpec& spec : operation.OutputSpecs()) {
    outputs.push_back({.spec = WithRows(std::move(spec), rows), .returned = true});
  }
  ASSIGN_OR_RETURN(MemoryNeed need, operation.PlanMemory(device, described, outputs));
  RETURN_IF_ERROR(CheckFits(need, device));
  return need;
}

}  // namespace clserve
