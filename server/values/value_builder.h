#pragma once

#include "server/values/value.h"

namespace clserve {

// A value of any size that is filled piece by piece: on the device if it is at most
// `device_limit` bytes and there is room, else in host memory. Threads may write different
// pieces at once, each through its own queue on the same device.
class ValueBuilder {
 public:
  static absl::StatusOr<ValueBuilder> Create(CommandQueue& queue, TensorSpec spec,
                                             size_t device_limit);

  const TensorSpec& spec() const { return spec_; }
  // For kernels to write to directly. Null when the value is in host memory.
  const Buffer& buffer() const { return buffer_; }

  absl::Status Write(CommandQueue& queue, size_t offset, const Bytes& source) const;
  absl::Status Gather(CommandQueue& queue, size_t offset, std::span<const Bytes> pieces) const;
  // Copies the first `bytes` of `source`.
  absl::Status Write(CommandQueue& queue, size_t offset, const Buffer& source, size_t bytes) const;

  // Every byte must have been written, or be queued on `queue`.
  absl::StatusOr<ValuePtr> Build(CommandQueue& queue) const;

 private:
  ValueBuilder() = default;

  TensorSpec spec_;
  Buffer buffer_;
  Bytes host_;
};

}  // namespace clserve
