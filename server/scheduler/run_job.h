#pragma once

#include <span>

#include "server/scheduler/job.h"
#include "server/scheduler/run_context.h"

namespace clserve {

// Queues the steps and the results of all the jobs on one CommandQueue, and waits once. An error
// before they are `delivering` may be the fault of just one of them.
absl::Status RunJobs(std::span<Job* const> jobs, const RunContext& context);

}  // namespace clserve
