#include "server/scheduler/run_job.h"

#include <map>

#include "server/scheduler/overtaking.h"
#include "server/scheduler/split_rows.h"
#include "server/scheduler/turns.h"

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

struct Delivery {
  ValuePtr value;
  Bytes target;
};

// Queues the steps and keeps the results that have no target. The others go on `deliveries`.
absl::Status QueueJob(Job& job, CommandQueue& queue, const RunContext& context,
                      std::vector<Delivery>& deliveries) {
  if (context.overtaking != nullptr) queue.set_tile_seconds(context.overtaking->TileSeconds());
  queue.set_between_tiles([&job, &queue, &context] {
    if (context.turns != nullptr) context.turns->AwaitNext(&context);
    if (context.overtaking != nullptr) {
      context.overtaking->GiveWay();
      queue.set_tile_seconds(context.overtaking->TileSeconds());
    }
    return job.interrupt();
  });
  job.execution.device = queue.facts().id;
  LiveOutputs outputs(job);
  for (int position = 0; position < std::ssize(job.steps); ++position) {
    JobStep& step = job.steps[position];
    RETURN_IF_ERROR(job.interrupt());
    std::vector<ValuePtr> inputs;
    for (const auto& input : step.inputs) {
      const auto* value = std::get_if<ValuePtr>(&input);
      inputs.push_back(value != nullptr ? *value : outputs.Use(std::get<OutputRef>(input)));
    }
    absl::StatusOr<Outcome> outcome =
        RunSplittingRows(job, *step.operation, inputs, queue, context);
    RETURN_IF_ERROR(InStep(position, job.steps.size(), outcome.status()));
    step.details = std::move(outcome->details);
    outputs.Add(position, std::move(outcome->outputs));
  }
  for (JobResult& result : job.results) {
    const ValuePtr value = outputs.Use(result.source);
    if (result.target) {
      deliveries.push_back({value, *result.target});
    } else {
      ASSIGN_OR_RETURN(result.kept, value->Keep(queue));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunJobs(std::span<Job* const> jobs, const RunContext& context) {
  ASSIGN_OR_RETURN(const Device::QueueLoan queue, context.device.BorrowQueue());
  queue->set_reservation(&context.reservation);
  std::vector<Delivery> deliveries;
  for (Job* job : jobs) RETURN_IF_ERROR(QueueJob(*job, *queue, context, deliveries));
  for (Job* job : jobs) job->delivering = true;
  for (const auto& [value, target] : deliveries)
    RETURN_IF_ERROR(value->ReadInto(*queue, 0, target));
  RETURN_IF_ERROR(queue->Finish());
  const QueueTimes times = queue->TakeTimes();
  for (Job* job : jobs) {
    job->execution.copy_in_seconds = times.copy_in;
    job->execution.compute_seconds = times.compute;
    job->execution.copy_out_seconds = times.copy_out;
    job->execution.batch_size = static_cast<int>(jobs.size());
  }
  return absl::OkStatus();
}

}  // namespace clserve
