#include "server/ops/primitives/host_tensor.h"

#include "server/opencl/device.h"

namespace clserve {

absl::StatusOr<Tensor> AllocateTensor(const TensorSpec& spec, Budget& budget) {
  ASSIGN_OR_RETURN(Bytes data, budget.Allocate(spec.bytes()));
  return Tensor{spec, std::move(data)};
}

absl::StatusOr<Tensor> ReadToHost(CommandQueue& queue, Value& value) {
  ASSIGN_OR_RETURN(Tensor copy, AllocateTensor(value.spec(), queue.device().host_budget()));
  RETURN_IF_ERROR(value.ReadInto(queue, 0, copy.data));
  RETURN_IF_ERROR(queue.Finish());
  return copy;
}

}  // namespace clserve
