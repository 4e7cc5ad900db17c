#pragma once

#include "common/array_options.h"
#include "server/ops/operation.h"

namespace clserve {

// Inputs: the table, the indices. Outputs: table[indices].
absl::StatusOr<OperationPtr> MakeTake(const TensorSpec& table, const TensorSpec& indices,
                                      const TakeOptions& options);

}  // namespace clserve
