#pragma once

#include "common/array_options.h"
#include "server/ops/operation.h"

namespace clserve {

// Inputs: the tensor. Outputs: its sum, mean, least or greatest along the axes.
absl::StatusOr<OperationPtr> MakeReduce(const TensorSpec& input, const ReduceOptions& options);

}  // namespace clserve
