// What a job needs of a device, from types and shapes alone.
#pragma once

#include "server/opencl/device.h"
#include "server/scheduler/job.h"

namespace clserve {

// RESOURCE_EXHAUSTED if the job could not run even with the device to itself.
absl::Status CheckJobFits(const Job& job, const Device& device);

// To within a few times, copies included.
double EstimateSeconds(const Job& job, const Device& device);

}  // namespace clserve
