// Multiply, add and subtract, which broadcast their inputs by one walk.
#pragma once

#include "common/array_options.h"
#include "server/ops/operation.h"

namespace clserve {

// Inputs: a, b. Outputs: the product, the sum or the difference.
absl::StatusOr<OperationPtr> MakeMultiply(const TensorSpec& a, const TensorSpec& b,
                                          const MultiplyOptions& options);
absl::StatusOr<OperationPtr> MakeAdd(const TensorSpec& a, const TensorSpec& b,
                                     const AddOptions& options);
absl::StatusOr<OperationPtr> MakeSubtract(const TensorSpec& a, const TensorSpec& b,
                                          const AddOptions& options);

}  // namespace clserve
