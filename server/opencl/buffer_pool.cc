#include "server/opencl/buffer_pool.h"

#include <bit>

#include "common/arithmetic.h"
#include "server/base/exceptions.h"
#include "server/opencl/device.h"

namespace clserve {
namespace {

constexpr size_t kKernelGranule = 16;
// What OpenCL's widest type needs.
constexpr size_t kBufferAlignment = 128;
// Sizes for each power of two, so a buffer wastes a sixteenth at most.
constexpr size_t kSizeClassSteps = 16;

size_t LeastCapacity(size_t bytes) { return RoundUp(std::max<size_t>(bytes, 1), kKernelGranule); }

}  // namespace

Device& Buffer::device() const { return *block_->device; }

size_t BufferPool::CapacityFor(size_t bytes) const {
  if (device_.options().poison_buffers) return LeastCapacity(bytes);
  const size_t step = std::max(std::bit_floor(bytes) / kSizeClassSteps, 2 * kBufferAlignment);
  return std::min(RoundUp(LeastCapacity(bytes), step), device_.facts().max_buffer_bytes);
}

absl::StatusOr<Buffer> BufferPool::TryAllocate(size_t bytes, bool exact) {
  const size_t budget = device_.facts().budget_bytes;
  size_t capacity = exact ? LeastCapacity(bytes) : CapacityFor(bytes);
  std::vector<BlockPtr> dropped;
  {
    const MutexLock lock(mutex_);
    // The most recently freed is the likeliest to be in a cache.
    if (auto found = free_.upper_bound(capacity);
        found != free_.begin() && (--found)->first == capacity) {
      free_bytes_ -= capacity;
      used_ += capacity;
      return Lease(std::move(free_.extract(found).mapped()), bytes);
    }
    if (used_ + capacity > budget) capacity = LeastCapacity(bytes);
    if (used_ + capacity > budget) return Buffer();
    used_ += capacity;
    while (used_ + free_bytes_ > budget) {
      dropped.push_back(std::move(free_.extract(std::prev(free_.end())).mapped()));
      free_bytes_ -= dropped.back()->capacity;
    }
  }
  dropped.clear();
  const auto allocate = [&] { return AllocateFromDriver(capacity); };
  absl::StatusOr<BlockPtr> block = CatchExceptions(allocate);
  if (absl::IsResourceExhausted(block.status())) {
    // The free blocks may be what the driver is short of.
    Trim(Clock::now());
    block = CatchExceptions(allocate);
  }
  if (!block.ok()) {
    used_ -= capacity;
    return block.status();
  }
  return Lease(*std::move(block), bytes);
}

absl::StatusOr<BufferPool::BlockPtr> BufferPool::AllocateFromDriver(size_t capacity) {
  auto block = std::make_unique<Buffer::Block>(Buffer::Block{&device_, capacity});
  cl_mem_flags flags = CL_MEM_READ_WRITE;
  void* host = nullptr;
  // PoCL aborts when an allocation of its own fails, so it is given the memory.
  if (device_.kind().backend == "pocl") {
    size_t room = capacity + kBufferAlignment;
    block->backing = Bytes::Allocate(room);
    host = block->backing.data();
    std::align(kBufferAlignment, capacity, host, room);
    flags |= CL_MEM_USE_HOST_PTR;
  }
  cl_int error = CL_SUCCESS;
  block->memory = cl::Buffer(context_, flags, capacity, host, &error);
  RETURN_IF_ERROR(CheckCl(error, "allocate a buffer"));
  ++driver_allocations_;
  return block;
}

Buffer BufferPool::Lease(BlockPtr block, size_t bytes) {
  const auto give_back = [this](Buffer::Block* freed) {
    if (const Reservations::Account account = std::move(freed->account)) {
      *account -= freed->charged_bytes;
    }
    const MutexLock lock(mutex_);
    freed->freed_at = Clock::now();
    used_ -= freed->capacity;
    free_bytes_ += freed->capacity;
    free_.emplace(freed->capacity, freed);
  };
  return {std::shared_ptr<Buffer::Block>(block.release(), give_back), bytes};
}

void BufferPool::Trim(Clock::time_point time) {
  std::vector<BlockPtr> dropped;
  const MutexLock lock(mutex_);
  for (auto entry = free_.begin(); entry != free_.end();) {
    const auto here = entry++;
    if (here->second->freed_at > time) continue;
    free_bytes_ -= here->first;
    dropped.push_back(std::move(free_.extract(here).mapped()));
  }
}

}  // namespace clserve
