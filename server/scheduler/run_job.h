#pragma once

#include <span>

#include "server/scheduler/job.h"

namespace clserve {

// Runs the steps and delivers the results, with nothing left queued when it returns. A long
// row-wise step also uses `helpers`.
absl::Status RunJob(Job& job, Device& device, std::span<Device* const> helpers);

// The same for tiny jobs, queued one behind another with a single wait at the end. Threads that
// each queue and wait for their own spend most of their time on the driver's lock.
std::vector<absl::Status> RunBackToBack(std::span<Job* const> jobs, Device& device);

}  // namespace clserve
