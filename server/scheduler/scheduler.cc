#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <future>

#include "absl/strings/str_join.h"
#include "server/ops/knn/spread/device_shares.h"
#include "server/scheduler/job_cost.h"

namespace clserve {

Scheduler::Scheduler(std::span<const std::unique_ptr<Device>> devices, size_t max_waiting,
                     bool is_in_group)
    : is_in_group_(is_in_group) {
  for (const auto& device : devices) {
    queues_.push_back(std::make_unique<JobQueue>(*device, max_waiting, running_on_caller_));
  }
}

absl::StatusOr<std::vector<JobQueue*>> Scheduler::Allowed(absl::string_view selector) const {
  std::vector<JobQueue*> allowed;
  for (const auto& queue : queues_) allowed.push_back(queue.get());
  if (selector.empty()) return allowed;

  // Numbers count all of the machine's devices, so that an id means what it does in --devices.
  ASSIGN_OR_RETURN(const DeviceSelector parsed, DeviceSelector::Parse(selector));
  const std::vector<size_t> matches = MatchFoundDevices(parsed);
  std::erase_if(allowed, [&](const JobQueue* queue) {
    return std::none_of(matches.begin(), matches.end(), [&](size_t position) {
      return FoundDevices()[position].id == queue->device().facts().id;
    });
  });
  if (!allowed.empty()) return allowed;
  return Invalid("device is '", parsed.ToString(), "', which matches none of this server's: ",
                 absl::StrJoin(queues_, ", ", [](std::string* out, const auto& queue) {
                   out->append(queue->device().facts().id);
                 }));
}

absl::StatusOr<JobQueue*> Scheduler::Place(JobQueue::Ticket& ticket) const {
  ASSIGN_OR_RETURN(std::vector<JobQueue*> allowed, Allowed(ticket.job->device_selector));
  absl::Status refusal;
  JobQueue* best = nullptr;
  double best_finish = 0;
  for (JobQueue* queue : allowed) {
    absl::StatusOr<JobCost> cost = PlanJob(*ticket.job, queue->device());
    if (!cost.ok()) {
      refusal = cost.status();
      continue;
    }
    const double finish = cost->seconds + (allowed.size() > 1 ? queue->backlog_seconds() : 0);
    if (best == nullptr || finish < best_finish) {
      best = queue;
      best_finish = finish;
      ticket.cost = *std::move(cost);
    }
  }
  if (best == nullptr) return refusal;
  std::erase(allowed, best);
  ticket.other_queues = std::move(allowed);
  return best;
}

void Scheduler::Submit(Job& job, std::function<void(absl::Status)> done) {
  JobQueue::Ticket ticket{&job, std::move(done)};
  const absl::StatusOr<JobQueue*> queue = Place(ticket);
  if (queue.ok()) {
    (*queue)->Submit(std::move(ticket));
  } else {
    ticket.done(queue.status());
  }
}

absl::Status Scheduler::Run(Job& job) {
  const auto result = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> ended = result->get_future();
  Submit(job, [result](absl::Status status) { result->set_value(std::move(status)); });
  return ended.get();
}

absl::StatusOr<std::vector<const Device*>> Scheduler::DevicesOf(absl::string_view selector) const {
  ASSIGN_OR_RETURN(const std::vector<JobQueue*> allowed, Allowed(selector));
  std::vector<const Device*> devices;
  devices.reserve(allowed.size());
  for (const JobQueue* queue : allowed) devices.push_back(&queue->device());
  return devices;
}

bool Scheduler::Spreads(const IndexInfo& index) const {
  return knn::ReachOf(index, index.points.shape[0], *DevicesOf(""), is_in_group_) !=
         knn::Reach::kOneDevice;
}

absl::StatusOr<Device*> Scheduler::RoomiestDevice(absl::string_view selector) const {
  ASSIGN_OR_RETURN(const std::vector<JobQueue*> allowed, Allowed(selector));
  const auto room = [](const JobQueue* queue) {
    return queue->device().facts().budget_bytes - queue->device().counters().used_bytes;
  };
  return &(*std::max_element(allowed.begin(), allowed.end(), [&](const auto* a, const auto* b) {
            return room(a) < room(b);
          }))->device();
}

absl::Status Scheduler::ReadValue(Value& value, size_t offset, const Bytes& target) const {
  // A value on another device borrows a queue there by itself.
  ASSIGN_OR_RETURN(const Device::QueueLoan queue, queues_.front()->device().BorrowQueue());
  RETURN_IF_ERROR(value.ReadInto(*queue, offset, target));
  return queue->Finish();
}

}  // namespace clserve
