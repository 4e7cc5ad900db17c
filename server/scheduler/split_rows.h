#pragma once

#include <span>

#include "server/scheduler/job.h"

namespace clserve {

// Runs a step of `job` on `queue`. If the operation is row-wise and long, `helpers` take ranges of
// its rows too, each as fast as it can, and are added to `job.execution.device`.
absl::StatusOr<Outcome> RunSplittingRows(Job& job, const Operation& operation,
                                         std::span<const ValuePtr> inputs, CommandQueue& queue,
                                         std::span<Device* const> helpers);

// `spec` with another number of rows.
inline TensorSpec WithRows(TensorSpec spec, int64_t rows) {
  spec.shape[0] = rows;
  return spec;
}

inline size_t RowBytes(const TensorSpec& spec) { return WithRows(spec, 1).bytes(); }

}  // namespace clserve
