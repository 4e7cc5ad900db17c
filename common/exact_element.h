#pragma once

#include "common/exact_number.h"
#include "common/tensor.h"

namespace clserve {

// As Tensor::At, but it does not round 64-bit integers.
inline ExactNumber ExactElement(const Tensor& input, int64_t position) {
  if (input.spec.dtype == DataType::kInt64) return input.As<int64_t>()[position];
  if (input.spec.dtype == DataType::kUint64) return input.As<uint64_t>()[position];
  return input.At(position);
}

}  // namespace clserve
