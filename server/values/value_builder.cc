#include "server/values/value_builder.h"

#include <algorithm>

#include "server/opencl/device.h"

namespace clserve {

absl::StatusOr<ValueBuilder> ValueBuilder::Create(CommandQueue& queue, TensorSpec spec,
                                                  size_t device_limit) {
  ValueBuilder builder;
  builder.spec_ = std::move(spec);
  const size_t bytes = builder.spec_.bytes();
  if (bytes <= device_limit) {
    absl::StatusOr<Buffer> buffer = queue.Allocate(bytes);
    if (!absl::IsResourceExhausted(buffer.status())) {
      ASSIGN_OR_RETURN(builder.buffer_, std::move(buffer));
      return builder;
    }
  }
  ASSIGN_OR_RETURN(builder.host_, queue.device().host_budget().Allocate(bytes));
  return builder;
}

absl::Status ValueBuilder::Write(CommandQueue& queue, size_t offset, const Bytes& source) const {
  return buffer_ ? queue.Write(source, buffer_, offset) : Gather(queue, offset, {&source, 1});
}

absl::Status ValueBuilder::Gather(CommandQueue& queue, size_t offset,
                                  std::span<const Bytes> pieces) const {
  if (buffer_) return queue.Gather(pieces, buffer_, offset);
  std::byte* next = host_.data() + offset;
  for (const Bytes& piece : pieces) next = std::copy_n(piece.data(), piece.size(), next);
  return absl::OkStatus();
}

absl::Status ValueBuilder::Write(CommandQueue& queue, size_t offset, const Buffer& source,
                                 size_t bytes) const {
  return buffer_ ? queue.Copy(source, 0, buffer_, offset, bytes)
                 : queue.Read(source, 0, host_.Sub(offset, bytes));
}

absl::StatusOr<ValuePtr> ValueBuilder::Build(CommandQueue& queue) const {
  if (buffer_) return Value::OnDevice(spec_, buffer_);
  RETURN_IF_ERROR(queue.Finish());
  return Value::OnHost({spec_, host_});
}

}  // namespace clserve
