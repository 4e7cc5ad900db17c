#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <set>

#include "common/mutex.h"
#include "server/opencl/buffer_pool.h"
#include "server/opencl/device.h"
#include "server/opencl/program_cache.h"

namespace clserve {

// Memory is pinned in parts that each fit a buffer, and one copy may not span two.
using PartVisitor = absl::FunctionRef<absl::Status(const Bytes& part, size_t offset)>;
absl::Status ForEachPinnablePart(const Bytes& memory, PartVisitor visit);

// The OpenCL objects of a Device, which its queues share. Thread-safe.
class Driver {
 public:
  Driver(Device& device, const cl::Context& context, cl::CommandQueue queue,
         std::string build_options);

  BufferPool& buffers() { return buffers_; }
  ProgramCache& programs() { return programs_; }

  // The driver's queue for one CommandQueue. On PoCL all get the same one: before version 7 it
  // aborts when several queues run one kernel at once.
  absl::StatusOr<cl::CommandQueue> NewQueue() const;
  // A second one, for copies that go ahead of the first. It runs no kernels.
  absl::StatusOr<cl::CommandQueue> NewCopyQueue() const;

  // Whether the queues record when each command starts and ends.
  bool profiles() const;

  // Blocks until the command of `event`, whose queue has been flushed, has ended.
  absl::Status Wait(const cl::Event& event);
  // When the oldest call of Wait that is in progress began.
  std::optional<Clock::time_point> OldestWait() const;

  // See Device::Pin.
  absl::StatusOr<Bytes> Pin(const Bytes& memory);
  bool IsPinned(const Bytes& memory) const;

  absl::Status InjectedFault(DriverCall call) const;

  // The time of every kernel that has run.
  std::atomic<double> busy_seconds = 0;

 private:
  absl::StatusOr<cl::CommandQueue> MakeQueue() const;

  Device& device_;
  const cl::Context context_;
  const cl::CommandQueue queue_;
  BufferPool buffers_;
  ProgramCache programs_;

  mutable Mutex mutex_;
  std::multiset<Clock::time_point> waits_ ABSL_GUARDED_BY(mutex_);
  // The size of each pinned range, by its start.
  std::map<const std::byte*, size_t> pinned_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
