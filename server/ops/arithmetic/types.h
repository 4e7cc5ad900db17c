// Which calls are accepted, as docs/reference/multiply.md lists them.
#pragma once

#include "common/tensor.h"
#include "server/ops/arithmetic/formula.h"

namespace clserve::arithmetic {

// Checks the types, the scale and the zero points, and returns the type of the result.
absl::StatusOr<DataType> ResultType(const TensorSpec& a, const TensorSpec& b,
                                    const Formula& formula);

}  // namespace clserve::arithmetic
