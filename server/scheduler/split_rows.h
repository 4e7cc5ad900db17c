#pragma once

#include <span>

#include "server/scheduler/job.h"
#include "server/scheduler/run_context.h"

namespace clserve {

// Runs a step of `job` on `queue`. If the operation is row-wise and long, it forks a part to each
// of the context's other queues, where that is planned and waits like any job. Every device takes
// ranges of rows as fast as it can, and those that took any are added to `job.execution.device`. A
// part that has not started when the rows run out is withdrawn, so a busy device delays nothing.
absl::StatusOr<Outcome> RunSplittingRows(Job& job, const Operation& operation,
                                         std::span<const ValuePtr> inputs, CommandQueue& queue,
                                         const RunContext& context);

}  // namespace clserve
