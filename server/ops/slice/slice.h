#pragma once

#include "common/array_options.h"
#include "server/ops/operation.h"

namespace clserve {

// Inputs: the tensor. Outputs: the slice.
absl::StatusOr<OperationPtr> MakeSlice(const TensorSpec& input, const SliceOptions& options);

}  // namespace clserve
