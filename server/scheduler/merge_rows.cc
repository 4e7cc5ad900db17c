#include "server/scheduler/merge_rows.h"

#include <algorithm>
#include <array>

#include "server/scheduler/job_cost.h"
#include "server/scheduler/run_job.h"

namespace clserve {
namespace {

const ValuePtr& OnlyInput(const Job& job) { return std::get<ValuePtr>(job.steps[0].inputs[0]); }

absl::StatusOr<Tensor> StackInputs(std::span<Job* const> jobs, Device& device) {
  int64_t rows = 0;
  for (const Job* job : jobs) rows += OnlyInput(*job)->spec().shape[0];
  Tensor stacked = Tensor::Allocate(WithRows(OnlyInput(*jobs[0])->spec(), rows));
  ASSIGN_OR_RETURN(const Device::QueueLoan queue, device.BorrowQueue());
  size_t offset = 0;
  for (const Job* job : jobs) {
    const size_t bytes = OnlyInput(*job)->spec().bytes();
    RETURN_IF_ERROR(OnlyInput(*job)->ReadInto(*queue, 0, stacked.data.Sub(offset, bytes)));
    offset += bytes;
  }
  RETURN_IF_ERROR(queue->Finish());
  return stacked;
}

}  // namespace

MergeTerms MergeTermsOf(const Job& job) {
  if (job.steps.size() != 1 || job.steps[0].inputs.size() != 1) return {};
  MergeTerms terms{job.steps[0].operation->RowwiseKey()};
  if (terms.key.empty()) return {};
  terms.bytes = OnlyInput(job)->spec().bytes();
  for (const JobResult& result : job.results) {
    if (!result.target) return {};
    terms.bytes += result.target->size();
    absl::StrAppend(&terms.key, "/", result.source.output);
  }
  return terms.bytes <= kMaxMergedBytes / 2 ? terms : MergeTerms{};
}

absl::Status RunMerged(std::span<Job* const> jobs, const RunContext& context) {
  std::vector<MergedPart> parts;
  for (const Job* job : jobs) {
    parts.push_back({job->steps[0].operation, OnlyInput(*job)->spec().shape[0]});
  }
  OperationPtr operation = parts[0].operation->Merged(parts);
  if (operation == nullptr) operation = parts[0].operation;
  ASSIGN_OR_RETURN(const Tensor stacked, StackInputs(jobs, context.device));
  const ValuePtr input = Value::Borrowing(stacked);
  ASSIGN_OR_RETURN(const MemoryNeed need,
                   PlanRows(*operation, {&input, 1}, stacked.spec.shape[0], context.device));
  if (!context.reservation.TryCover(need, context.device.reservations().limit())) {
    return absl::ResourceExhaustedError("there is no room to run these jobs as one");
  }
  Job merged{.steps = {{operation, {input}}}};
  for (size_t i = 0; i < jobs[0]->results.size(); ++i) {
    size_t bytes = 0;
    for (const Job* job : jobs) bytes += job->results[i].target->size();
    merged.results.push_back({jobs[0]->results[i].source, Bytes::Allocate(bytes)});
  }
  merged.interrupt = [jobs] {
    const bool wanted =
        std::any_of(jobs.begin(), jobs.end(), [](const Job* job) { return job->interrupt().ok(); });
    return wanted ? absl::OkStatus() : jobs[0]->interrupt();
  };
  RETURN_IF_ERROR(RunJobs(std::array{&merged}, context));

  for (size_t i = 0; i < merged.results.size(); ++i) {
    const std::byte* next = merged.results[i].target->data();
    for (const Job* job : jobs) {
      const Bytes& target = *job->results[i].target;
      std::copy_n(next, target.size(), target.data());
      next += target.size();
    }
  }
  merged.execution.batch_size = static_cast<int>(jobs.size());
  for (Job* job : jobs) {
    job->steps[0].details = merged.steps[0].details;
    job->execution = merged.execution;
  }
  return absl::OkStatus();
}

}  // namespace clserve
