#pragma once

#include "common/array_options.h"
#include "common/tensor.h"

namespace clserve::reference {

// The product as docs/multiply.md defines it, one element at a time, with 128-bit integers. The
// request must be one that the server accepts.
Tensor Multiply(const Tensor& a, const Tensor& b, const MultiplyOptions& options = {});

}  // namespace clserve::reference
