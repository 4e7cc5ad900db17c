// Which products are accepted, as docs/multiply.md lists them.
#pragma once

#include "common/array_options.h"
#include "common/tensor.h"

namespace clserve::multiply {

// Checks the types and the scale, and returns the type of the product.
absl::StatusOr<DataType> ProductType(const TensorSpec& a, const TensorSpec& b,
                                     const MultiplyOptions& options);

}  // namespace clserve::multiply
