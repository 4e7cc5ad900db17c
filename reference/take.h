#pragma once

#include "common/array_options.h"
#include "common/tensor.h"

namespace clserve::reference {

// Copies one element at a time. The request must be one that the server accepts.
Tensor Take(const Tensor& table, const Tensor& indices, const TakeOptions& options = {});

}  // namespace clserve::reference
