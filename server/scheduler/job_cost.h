// What a job needs of a device, from types and shapes alone.
#pragma once

#include "server/opencl/device.h"
#include "server/scheduler/job.h"

namespace clserve {

struct JobCost {
  MemoryNeed memory;
  // To within a few times, copies included.
  double seconds = 0;
};

// RESOURCE_EXHAUSTED if the job could not run even with the device to itself.
absl::StatusOr<JobCost> PlanJob(const Job& job, const Device& device);

}  // namespace clserve
