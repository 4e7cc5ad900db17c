#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <shared_mutex>

#include "common/mutex.h"
#include "server/opencl/device.h"
#include "server/values/value_builder.h"

namespace clserve {

// A value whose bytes are still arriving, in stripes. Thread-safe; methods other than Claim block.
// It may wait long for them, so like a kept value it moves to the host when its device needs room.
class PartialUpload final : public Evictable {
 public:
  static absl::StatusOr<std::shared_ptr<PartialUpload>> Create(Device& device, TensorSpec spec);
  PartialUpload(Device& device, ValueBuilder builder)
      : device_(device),
        spec_(builder.spec()),
        on_device_(static_cast<bool>(builder.buffer())),
        builder_(std::move(builder)),
        missing_(spec_.bytes()) {}

  const TensorSpec& spec() const { return spec_; }

  // Gives a range to one stripe. INVALID_ARGUMENT if it is out of bounds or already given.
  absl::Status Claim(uint64_t offset, uint64_t size);
  // Whether Write may have to wait for other calls' kernels.
  bool writes_may_wait() const { return on_device_ && device_.facts().is_cpu; }
  // Writes within a claimed range.
  absl::Status Write(size_t offset, std::span<const Bytes> pieces);
  // Notes that a stripe of `size` bytes is whole. Returns the value after the last, else null.
  absl::StatusOr<ValuePtr> EndStripe(size_t size);

  void Evict(CommandQueue& queue) override;

 private:
  Device& device_;
  const TensorSpec spec_;
  std::atomic<bool> on_device_;

  // Writes share it. It is never held over an allocation of device memory.
  std::shared_mutex builder_mutex_;
  // Empty once the value is built.
  std::optional<ValueBuilder> builder_;

  Mutex mutex_;
  // The end of each claimed range, by its start.
  std::map<uint64_t, uint64_t> claimed_ ABSL_GUARDED_BY(mutex_);
  size_t missing_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
