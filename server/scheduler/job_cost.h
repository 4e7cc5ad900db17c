// What a job needs of a device, from types and shapes alone.
#pragma once

#include "server/opencl/device.h"
#include "server/scheduler/job.h"

namespace clserve {

struct JobCost {
  MemoryNeed memory;
  // An estimate that includes copies, and may be off by a factor of a few.
  double seconds = 0;
};

// RESOURCE_EXHAUSTED if the job could not run even with the device to itself.
absl::StatusOr<JobCost> PlanJob(const Job& job, const Device& device);

// The need of a row-wise operation that runs on `rows` rows in host memory in place of its last
// input, and whose outputs are copied out. It fails as PlanJob does.
absl::StatusOr<MemoryNeed> PlanRows(const Operation& operation, std::span<const ValuePtr> inputs,
                                    int64_t rows, const Device& device);

// `spec` with another number of rows.
inline TensorSpec WithRows(TensorSpec spec, int64_t rows) {
  spec.shape[0] = rows;
  return spec;
}

inline size_t RowBytes(const TensorSpec& spec) { return WithRows(spec, 1).bytes(); }

}  // namespace clserve
