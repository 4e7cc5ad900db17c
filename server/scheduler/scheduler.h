#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/index_info.h"
#include "server/scheduler/job_queue.h"

namespace clserve {

// Plans each job on every device that it may use, refuses it if it can fit none, and else gives it
// to the queue of the device that should finish it first. Thread-safe.
class Scheduler {
 public:
  Scheduler(std::span<const std::unique_ptr<Device>> devices, size_t max_waiting,
            bool is_in_group = false);

  // Calls `done` once, from any thread and perhaps before it returns. `job` must live until then.
  void Submit(Job& job, std::function<void(absl::Status)> done);
  // The same, but blocks.
  absl::Status Run(Job& job);

  // The devices that `selector` allows. Fails if there are none.
  absl::StatusOr<std::vector<const Device*>> DevicesOf(absl::string_view selector) const;
  // Whether searches of the index are divided among devices or servers, so that no device should
  // hold all of it.
  bool Spreads(const IndexInfo& index) const;
  // The device with the most room for a new value, among those that `selector` allows.
  absl::StatusOr<Device*> RoomiestDevice(absl::string_view selector) const;
  // Fills `target` with bytes of a kept value, without waiting in a queue. Blocks.
  absl::Status ReadValue(Value& value, size_t offset, const Bytes& target) const;

  std::span<const std::unique_ptr<JobQueue>> queues() const { return queues_; }

 private:
  // The queues of the devices that `selector` picks. Fails if there are none.
  absl::StatusOr<std::vector<JobQueue*>> Allowed(absl::string_view selector) const;
  // Chooses the job's queue, and fills in the ticket's cost and other queues.
  absl::StatusOr<JobQueue*> Place(JobQueue::Ticket& ticket) const;

  const bool is_in_group_;
  std::atomic_flag running_on_caller_;
  std::vector<std::unique_ptr<JobQueue>> queues_;
};

}  // namespace clserve
