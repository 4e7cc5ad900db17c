#pragma once

#include "common/array_options.h"
#include "server/ops/operation.h"

namespace clserve {

// Inputs: a, b. Outputs: the product.
absl::StatusOr<OperationPtr> MakeMultiply(const TensorSpec& a, const TensorSpec& b,
                                          const MultiplyOptions& options);

}  // namespace clserve
