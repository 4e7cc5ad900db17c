// Tensors in host memory that count against a budget.
#pragma once

#include "common/tensor.h"
#include "server/base/budget.h"
#include "server/values/value.h"

namespace clserve {

// A tensor whose elements are yet to be written.
absl::StatusOr<Tensor> AllocateTensor(const TensorSpec& spec, Budget& budget);

// Copies `value` into the host budget of the queue's device. Waits for the queue.
absl::StatusOr<Tensor> ReadToHost(CommandQueue& queue, Value& value);

}  // namespace clserve
