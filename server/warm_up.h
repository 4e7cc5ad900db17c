#pragma once

#include "server/scheduler/scheduler.h"

namespace clserve {

// Runs the commonest form of each operation on every device, so that the first callers do not wait
// for the compiler and a device that cannot run the kernels is found at the start.
absl::Status WarmUp(Scheduler& scheduler);

}  // namespace clserve
