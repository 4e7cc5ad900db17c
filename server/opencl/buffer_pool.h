#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "common/bytes.h"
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

  // A null Buffer if the budget has no room.
  absl::StatusOr<Buffer> TryAllocate(size_t bytes);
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
  std::mutex mutex_;
  std::multimap<size_t, BlockPtr> free_;
  size_t free_bytes_ = 0;
  std::atomic<size_t> used_ = 0;
  std::atomic<int64_t> driver_allocations_ = 0;
};

}  // namespace clserve
