#pragma once

#include <map>
#include <memory>

#include "common/bytes.h"
#include "common/mutex.h"
#include "server/base/clock.h"
#include "server/opencl/buffer.h"
#include "server/opencl/cl.h"
#include "server/opencl/reservations.h"

namespace clserve {

struct Buffer::Block {
  // Adds `bytes` to a job's account until the block returns to the pool.
  void Charge(Reservations::Account to, size_t bytes) {
    account = std::move(to);
    *account += charged_bytes = bytes;
  }

  Device* device;
  size_t capacity;
  // The memory behind a CPU device's buffer.
  Bytes backing;
  cl::Buffer memory;
  Clock::time_point freed_at;
  Reservations::Account account;
  size_t charged_bytes = 0;
};

// A device's buffers, within its budget. Freed ones are kept for reuse until their room is needed,
// so a steady load allocates nothing from the driver. Thread-safe; it must outlive its buffers.
class BufferPool {
 public:
  BufferPool(Device& device, cl::Context context) : device_(device), context_(std::move(context)) {}

  // A null Buffer if the budget has no room. Unless `exact`, the block is rounded up to a size that
  // is likely to be reused.
  absl::StatusOr<Buffer> TryAllocate(size_t bytes, bool exact = false);
  // Gives the driver back what has been free since before `time`.
  void Trim(Clock::time_point time);

  size_t used_bytes() const { return used_; }
  int64_t driver_allocations() const { return driver_allocations_; }

 private:
  using BlockPtr = std::unique_ptr<Buffer::Block>;

  size_t CapacityFor(size_t bytes) const;
  absl::StatusOr<BlockPtr> AllocateFromDriver(size_t capacity);
  Buffer Lease(BlockPtr block, size_t bytes);

  Device& device_;
  const cl::Context context_;
  Mutex mutex_;
  // By capacity.
  std::multimap<size_t, BlockPtr> free_ ABSL_GUARDED_BY(mutex_);
  size_t free_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::atomic<size_t> used_ = 0;
  std::atomic<int64_t> driver_allocations_ = 0;
};

}  // namespace clserve
