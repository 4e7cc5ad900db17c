#include "server/scheduler/split_rows.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <mutex>

#include "server/base/exceptions.h"
#include "server/opencl/device.h"

namespace clserve {
namespace {

// Below this, the trip through host memory costs more than the help saves.
constexpr double kSplitSeconds = 0.02;
// Each device takes its estimated share in this many ranges, so that a wrong estimate is made up
// for by the others taking more.
constexpr int kRangesPerShare = 4;
constexpr size_t kMaxRangeBytes = 256 * kMiB;

// One operation's rows, which several threads take ranges of. The outputs are in host memory.
class SharedRows {
 public:
  SharedRows(const Operation& operation, std::span<const ValuePtr> inputs)
      : operation_(operation), inputs_(inputs), rows_(input().spec().shape[0]) {}

  absl::Status AllocateOutputs(Budget& budget) {
    for (const TensorSpec& spec : operation_.OutputSpecs()) {
      ASSIGN_OR_RETURN(Bytes data, budget.Allocate(spec.bytes()));
      outputs_.push_back({spec, std::move(data)});
    }
    return absl::OkStatus();
  }

  // Runs ranges until none is left, and returns how many rows that was. A failure stops the rest.
  absl::StatusOr<int64_t> Work(CommandQueue& queue, double share) {
    const int64_t most = kMaxRangeBytes / std::max<size_t>(RowBytes(input().spec()), 1);
    // Every range pays for the other inputs again.
    const double fraction = share / (inputs_.size() == 1 ? kRangesPerShare : 1);
    const int64_t range =
        std::max<int64_t>(1, std::min<int64_t>(std::ceil(rows_ * fraction), most));
    int64_t done = 0;
    for (int64_t first = 0; (first = next_row_.fetch_add(range)) < rows_;) {
      const int64_t count = std::min(range, rows_ - first);
      if (absl::Status status = CatchExceptions([&] { return RunRange(queue, first, count); });
          !status.ok()) {
        next_row_ = rows_;
        return status;
      }
      done += count;
    }
    return done;
  }

  Outcome TakeOutcome() {
    Outcome outcome{.details = std::move(details_)};
    for (Tensor& output : outputs_) outcome.outputs.push_back(Value::OnHost(std::move(output)));
    return outcome;
  }

 private:
  Value& input() const { return *inputs_.back(); }

  absl::Status RunRange(CommandQueue& queue, int64_t first, int64_t count) {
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
    AddDetails(outcome.details);
    RETURN_IF_ERROR(queue.EndTile());
    return queue.Finish();
  }

  void AddDetails(const std::any& details) {
    const std::lock_guard lock(details_mutex_);
    details_ = details_.has_value() ? operation_.JoinDetails(details_, details) : details;
  }

  const Operation& operation_;
  const std::span<const ValuePtr> inputs_;
  const int64_t rows_;
  std::atomic<int64_t> next_row_ = 0;
  std::vector<Tensor> outputs_;
  std::mutex details_mutex_;
  std::any details_;
};

absl::StatusOr<Outcome> RunOnAll(Job& job, const Operation& operation,
                                 std::span<const ValuePtr> inputs, CommandQueue& queue,
                                 std::span<Device* const> helpers) {
  const auto speed = [&](const Device& device) {
    return 1 / (operation.ExtraSeconds(device.facts()) + 1e-6);
  };
  double total_speed = speed(queue.device());
  for (const Device* helper : helpers) total_speed += speed(*helper);

  SharedRows rows(operation, inputs);
  RETURN_IF_ERROR(rows.AllocateOutputs(queue.device().host_budget()));
  // An earlier step may still be writing the input.
  RETURN_IF_ERROR(queue.Finish());
  const auto help = [&](Device* helper, double share) -> absl::StatusOr<int64_t> {
    ASSIGN_OR_RETURN(const Device::QueueLoan own_queue, helper->BorrowQueue());
    own_queue->set_interrupt(job.interrupt);
    return rows.Work(*own_queue, share);
  };
  // Shares are fixed first: a device's estimate drops once it has built what it needs.
  const double own_share = speed(queue.device()) / total_speed;
  std::vector<std::future<absl::StatusOr<int64_t>>> helped;
  for (Device* helper : helpers) {
    helped.push_back(std::async(std::launch::async, help, helper, speed(*helper) / total_speed));
  }
  RETURN_IF_ERROR(rows.Work(queue, own_share).status());
  for (size_t i = 0; i < helpers.size(); ++i) {
    ASSIGN_OR_RETURN(const int64_t done, helped[i].get());
    if (done > 0) absl::StrAppend(&job.execution.device, ",", helpers[i]->facts().id);
  }
  return rows.TakeOutcome();
}

}  // namespace

absl::StatusOr<Outcome> RunSplittingRows(Job& job, const Operation& operation,
                                         std::span<const ValuePtr> inputs, CommandQueue& queue,
                                         std::span<Device* const> helpers) {
  if (!helpers.empty() && !operation.RowwiseKey().empty() &&
      operation.ExtraSeconds(queue.facts()) > kSplitSeconds) {
    absl::StatusOr<Outcome> outcome = RunOnAll(job, operation, inputs, queue, helpers);
    if (outcome.ok()) return outcome;
    // One device may manage where a helper had no room, and numbers a bad row as the caller does.
    RETURN_IF_ERROR(job.interrupt());
    job.execution.device = queue.facts().id;
  }
  return operation.Run(queue, inputs);
}

}  // namespace clserve
