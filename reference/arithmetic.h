#pragma once

#include "common/array_options.h"
#include "common/tensor.h"

namespace clserve::reference {

// Each works out one element at a time. The request must be one that the server accepts.
Tensor Multiply(const Tensor& a, const Tensor& b, const MultiplyOptions& options = {});
Tensor Add(const Tensor& a, const Tensor& b, const AddOptions& options = {});
Tensor Subtract(const Tensor& a, const Tensor& b, const AddOptions& options = {});

}  // namespace clserve::reference
