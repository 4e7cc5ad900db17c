#include "server/scheduler/split_rows.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_split.h"
#include "common/mutex.h"
#include "server/base/exceptions.h"
#include "server/scheduler/job_queue.h"

namespace clserve {
namespace {

// Below this, the trip through host memory costs more than the help saves.
constexpr double kSplitSeconds = 0.02;
// Each device takes its estimated share in this many ranges, so that a wrong estimate is made up
// for by the others taking more.
constexpr int kRangesPerShare = 4;
constexpr size_t kMaxRangeBytes = 256 * kMiB;

// One step's rows, which several devices take ranges of. The outputs are in host memory. The parts
// that wait in other queues share this and may outlive the step, so after Join it touches neither
// the job, the operation nor the inputs. Thread-safe.
class SplitStep {
 public:
  SplitStep(const Job& job, const Operation& operation, std::span<const ValuePtr> inputs)
      : job_(job), operation_(operation), inputs_(inputs), rows_(input().spec().shape[0]) {}

  absl::Status AllocateOutputs(Budget& budget) {
    for (const TensorSpec& spec : operation_.OutputSpecs()) {
      ASSIGN_OR_RETURN(Bytes data, budget.Allocate(spec.bytes()));
      outputs_.push_back({spec, std::move(data)});
    }
    return absl::OkStatus();
  }

  // The rows in each range of a device that should do `share` of the work.
  int64_t RangeRows(double share) const {
    const int64_t most = kMaxRangeBytes / std::max<size_t>(RowBytes(input().spec()), 1);
    // Every range pays for the other inputs again.
    const double fraction = share / (inputs_.size() == 1 ? kRangesPerShare : 1);
    return std::max<int64_t>(1, std::min<int64_t>(std::ceil(rows_ * fraction), most));
  }

  // Runs ranges until none is left. A failure stops all devices, and Join reports it.
  void Work(CommandQueue& queue, int64_t range_rows) {
    MutexLock lock(mutex_);
    ++working_;
    while (next_row_ < rows_) {
      const int64_t first = next_row_;
      const int64_t count = std::min(range_rows, rows_ - first);
      next_row_ += count;
      lock.Unlock();
      const absl::StatusOr<Details> details =
          CatchExceptions([&] { return RunRange(queue, first, count); });
      lock.Lock();
      Record(queue.facts().id, details);
    }
    --working_;
    idle_.notify_all();
  }

  // Job::interrupt for the parts.
  absl::Status Interrupt() {
    const MutexLock lock(mutex_);
    if (joined_ || !failure_.ok()) return absl::CancelledError("the split step has ended");
    return job_.interrupt();
  }

  // Hands out no more ranges, and waits for those that are running. `devices` gets the ids of the
  // devices that took any.
  absl::StatusOr<Outcome> Join(std::vector<std::string>& devices) {
    MutexLock lock(mutex_);
    next_row_ = rows_;
    while (working_ > 0) lock.Wait(idle_);
    joined_ = true;
    Outcome outcome{.details = details_.value_or(Details())};
    for (Tensor& output : std::exchange(outputs_, {})) {
      outcome.outputs.push_back(Value::OnHost(std::move(output)));
    }
    RETURN_IF_ERROR(failure_);
    devices = devices_;
    return outcome;
  }

 private:
  using Details = decltype(Outcome::details);

  Value& input() const { return *inputs_.back(); }

  absl::StatusOr<Details> RunRange(CommandQueue& queue, int64_t first, int64_t count) {
    const TensorSpec spec = WithRows(input().spec(), count);
    ASSIGN_OR_RETURN(const Bytes data, queue.device().host_budget().Allocate(spec.bytes()));
    RETURN_IF_ERROR(input().ReadInto(queue, first * RowBytes(spec), data));
    RETURN_IF_ERROR(queue.Finish());
    std::vector<ValuePtr> inputs(inputs_.begin(), inputs_.end());
    inputs.back() = Value::OnHost({spec, data});
    ASSIGN_OR_RETURN(Outcome outcome, operation_.Run(queue, inputs));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const size_t row_bytes = RowBytes(outputs_[i].spec);
      RETURN_IF_ERROR(outcome.outputs[i]->ReadInto(
          queue, 0, outputs_[i].data.Sub(first * row_bytes, count * row_bytes)));
    }
    RETURN_IF_ERROR(queue.Finish());
    RETURN_IF_ERROR(queue.EndTile());
    return std::move(outcome.details);
  }

  void Record(const std::string& device, const absl::StatusOr<Details>& range)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!range.ok()) {
      failure_.Update(range.status());
      next_row_ = rows_;
      return;
    }
    details_ = details_ ? operation_.JoinDetails(*details_, *range) : *range;
    if (std::count(devices_.begin(), devices_.end(), device) == 0) devices_.push_back(device);
  }

  const Job& job_;
  const Operation& operation_;
  const std::span<const ValuePtr> inputs_;
  const int64_t rows_;
  // Each range writes its own part of these.
  std::vector<Tensor> outputs_;

  Mutex mutex_;
  std::condition_variable idle_;
  int64_t next_row_ ABSL_GUARDED_BY(mutex_) = 0;
  int working_ ABSL_GUARDED_BY(mutex_) = 0;
  bool joined_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::optional<Details> details_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> devices_ ABSL_GUARDED_BY(mutex_);
};

// The only step of the job that another device gets.
class Part final : public Operation {
 public:
  Part(std::shared_ptr<SplitStep> step, int64_t range_rows)
      : step_(std::move(step)), range_rows_(range_rows) {}

  std::vector<TensorSpec> OutputSpecs() const override { return {}; }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> /*inputs*/) const override {
    step_->Work(queue, range_rows_);
    return Outcome{};
  }

 private:
  const std::shared_ptr<SplitStep> step_;
  const int64_t range_rows_;
};

// If the queue refuses the part, the other devices take its rows.
void Fork(const std::shared_ptr<SplitStep>& step, int64_t range_rows, JobCost cost,
          JobQueue& queue) {
  const auto part = std::make_shared<Job>();
  part->steps = {{std::make_shared<Part>(step, range_rows)}};
  part->interrupt = [step] { return step->Interrupt(); };
  // A job in a shorter line might run on this thread.
  cost.seconds = std::max(cost.seconds, kSplitSeconds);
  queue.Submit({part.get(), [part](const absl::Status& /*status*/) {}, std::move(cost)});
}

absl::StatusOr<Outcome> ForkAndJoin(Job& job, const Operation& operation,
                                    std::span<const ValuePtr> inputs, CommandQueue& queue,
                                    const RunContext& context) {
  const std::span<JobQueue* const> other_queues = context.other_queues;
  // Shares are fixed first: a device's estimate drops once it has built what it needs.
  const auto speed = [&](const Device& device) {
    return 1 / (operation.ExtraSeconds(device.facts()) + 1e-6);
  };
  std::vector<double> speeds = {speed(queue.device())};
  for (const JobQueue* other : other_queues) speeds.push_back(speed(other->device()));
  const double total_speed = std::accumulate(speeds.begin(), speeds.end(), 0.0);

  const auto step = std::make_shared<SplitStep>(job, operation, inputs);
  const int64_t own_range_rows = step->RangeRows(speeds[0] / total_speed);
  ASSIGN_OR_RETURN(const MemoryNeed own_need,
                   PlanRows(operation, inputs, own_range_rows, context.device));
  if (!context.reservation.TryCover(own_need, context.device.reservations().limit())) {
    return absl::ResourceExhaustedError("there is no room to run the step in ranges");
  }
  RETURN_IF_ERROR(step->AllocateOutputs(queue.device().host_budget()));
  // An earlier step may still be writing the input.
  RETURN_IF_ERROR(queue.Finish());
  // Once a part exists, nothing may leave this function before Join.
  const absl::Status forked = CatchExceptions([&] {
    for (size_t i = 0; i < other_queues.size(); ++i) {
      const int64_t range_rows = step->RangeRows(speeds[i + 1] / total_speed);
      JobQueue& other = *other_queues[i];
      if (absl::StatusOr<MemoryNeed> need = PlanRows(operation, inputs, range_rows, other.device());
          need.ok()) {
        Fork(step, range_rows, {*std::move(need), 1 / speeds[i + 1]}, other);
      }
    }
    step->Work(queue, own_range_rows);
    return absl::OkStatus();
  });
  std::vector<std::string> devices;
  absl::StatusOr<Outcome> outcome = step->Join(devices);
  for (JobQueue* other : other_queues) other->DropUnwanted();
  RETURN_IF_ERROR(forked);
  for (const std::string& id : devices) {
    const std::vector<std::string> named = absl::StrSplit(job.execution.device, ',');
    if (std::count(named.begin(), named.end(), id) == 0) {
      absl::StrAppend(&job.execution.device, ",", id);
    }
  }
  return outcome;
}

}  // namespace

absl::StatusOr<Outcome> RunSplittingRows(Job& job, const Operation& operation,
                                         std::span<const ValuePtr> inputs, CommandQueue& queue,
                                         const RunContext& context) {
  if (!context.other_queues.empty() && !operation.RowwiseKey().empty() &&
      operation.ExtraSeconds(queue.facts()) > kSplitSeconds) {
    absl::StatusOr<Outcome> outcome = ForkAndJoin(job, operation, inputs, queue, context);
    if (outcome.ok()) return outcome;
    // One device needs no host memory for the ranges, and numbers a bad row as the caller does.
    RETURN_IF_ERROR(job.interrupt());
  }
  return operation.Run(queue, inputs);
}

}  // namespace clserve
