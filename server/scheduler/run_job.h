#pragma once

#include <span>

#include "server/opencl/device.h"
#include "server/scheduler/job.h"

namespace clserve {

// Queues the steps and the results of all the jobs on one queue, and waits once. An error before
// they are `delivering` may be the fault of just one of them. A long row-wise step also uses
// `helpers`.
absl::Status RunJobs(std::span<Job* const> jobs, Device& device,
                     std::span<Device* const> helpers = {});

}  // namespace clserve
