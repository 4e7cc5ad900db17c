#pragma once

#include <span>

#include "server/scheduler/job.h"

namespace clserve {

// Runs the steps and delivers the results, with nothing left queued when it returns. A long
// row-wise step also uses `helpers`.
absl::Status RunJob(Job& job, Device& device, std::span<Device* const> helpers);

}  // namespace clserve
