#pragma once

#include "common/array_options.h"
#include "common/tensor.h"

namespace clserve::reference {

// The request must be one that the server accepts. A sum of floats is the exact one, rounded once,
// from which the server's may differ by the errors of its additions.
Tensor Reduce(const Tensor& input, const ReduceOptions& options = {});

}  // namespace clserve::reference
