#pragma once

#include <span>

#include "server/opencl/device.h"
#include "server/scheduler/job.h"

namespace clserve {

// A job whose steps, and the delivery of whose results, are queued on a lane of its own.
class StartedJob {
 public:
  // A long row-wise step also uses `helpers`. On an error nothing is left queued.
  static absl::StatusOr<StartedJob> Start(Job& job, Device& device,
                                          std::span<Device* const> helpers = {});

  // Waits until the results are whole.
  absl::Status Finish() &&;

 private:
  StartedJob(Job& job, Device::LaneLoan lane) : job_(&job), lane_(std::move(lane)) {}

  Job* job_;
  Device::LaneLoan lane_;
};

}  // namespace clserve
