#pragma once

#include <map>
#include <mutex>

#include "server/opencl/device.h"
#include "server/values/value_builder.h"

namespace clserve {

// A value whose bytes are still arriving, in stripes. Thread-safe; methods other than Claim block.
class PartialUpload {
 public:
  static absl::StatusOr<std::shared_ptr<PartialUpload>> Create(Device& device, TensorSpec spec);
  PartialUpload(Device& device, ValueBuilder builder)
      : device_(device), builder_(std::move(builder)), missing_(spec().bytes()) {}

  const TensorSpec& spec() const { return builder_.spec(); }

  // Gives a range to one stripe. INVALID_ARGUMENT if it is out of bounds or already given.
  absl::Status Claim(uint64_t offset, uint64_t size);
  // Whether Write may have to wait for other calls' kernels.
  bool writes_may_wait() const { return builder_.buffer() && device_.facts().is_cpu; }
  // Writes within a claimed range.
  absl::Status Write(size_t offset, std::span<const Bytes> pieces);
  // Notes that a stripe of `size` bytes is whole. Returns the value after the last, else null.
  absl::StatusOr<ValuePtr> EndStripe(size_t size);

 private:
  Device& device_;
  const ValueBuilder builder_;
  std::mutex mutex_;
  // The end of each claimed range, by its start.
  std::map<uint64_t, uint64_t> claimed_;
  size_t missing_;
};

}  // namespace clserve
