#include "server/ops/operation.h"

#include "server/opencl/device.h"

namespace clserve {

void PlannedInput::AddWholeTo(MemoryNeed& need) const {
  if (value != nullptr && value->IsKept()) {
    need.Share(value, spec.bytes());
  } else if (!on_device) {
    need.device_bytes += spec.bytes();
  }
}

absl::Status CheckFitsOneBuffer(const TensorSpec& spec, const DeviceFacts& facts) {
  if (spec.bytes() <= facts.max_buffer_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      spec.ToString(), " would take ", FormatBytes(spec.bytes()), "; the largest buffer on ",
      facts.id, " is ", FormatBytes(facts.max_buffer_bytes)));
}

absl::StatusOr<MemoryNeed> Operation::PlanMemory(const Device& device,
                                                 std::span<const PlannedInput> inputs,
                                                 std::span<const PlannedOutput> outputs) const {
  MemoryNeed need;
  for (const PlannedInput& input : inputs) {
    RETURN_IF_ERROR(CheckFitsOneBuffer(input.spec, device.facts()));
    input.AddWholeTo(need);
  }
  for (const PlannedOutput& output : outputs) {
    RETURN_IF_ERROR(CheckFitsOneBuffer(output.spec, device.facts()));
    need.device_bytes += output.spec.bytes();
  }
  return need;
}

}  // namespace clserve
