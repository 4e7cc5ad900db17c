#pragma once

#include "server/opencl/command_queue.h"

namespace clserve {

// Times arithmetic and a copy on the queue's device, for a few milliseconds each. The copy is left
// out unless the budget has room for one too large for a cache.
absl::StatusOr<DeviceRates> MeasureRates(CommandQueue& queue);

}  // namespace clserve
