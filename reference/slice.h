#pragma once

#include "common/array_options.h"
#include "common/tensor.h"

namespace clserve::reference {

// Lists the indices that each axis keeps, as docs/reference/slice.md defines them, and copies one
// element at a time. The request must be one that the server accepts.
Tensor Slice(const Tensor& input, const SliceOptions& options);

}  // namespace clserve::reference
