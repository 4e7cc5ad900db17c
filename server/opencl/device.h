#pragma once

#include <array>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/mutex.h"
#include "server/base/budget.h"
#include "server/base/clock.h"
#include "server/opencl/command_queue.h"
#include "server/opencl/device_options.h"
#include "server/opencl/discovery.h"
#include "server/opencl/eviction_list.h"
#include "server/opencl/hang_detector.h"

namespace clserve {

class Driver;

// Memory that is free, or also that which idle holders of rank kOptional would give up.
enum class SpareRoom { kFree, kFreeOrOptional };

// One OpenCL device with its context, programs, buffers and queues. Thread-safe. It must outlive
// every Buffer, pinned range and queue that it has handed out.
class Device {
 public:
  // Finishes the queue and gives it back when destroyed.
  using QueueLoan = std::unique_ptr<CommandQueue, void (*)(CommandQueue*)>;

  struct Counters {
    size_t used_bytes = 0;
    int64_t compiles = 0;
    int64_t driver_allocations = 0;
    double busy_seconds = 0;
  };

  static absl::StatusOr<std::unique_ptr<Device>> Open(const FoundDevice& found, size_t budget_bytes,
                                                      DeviceOptions options, Budget& host_budget);
  ~Device();

  const DeviceKind& kind() const { return kind_; }
  const DeviceFacts& facts() const { return facts_; }
  const DeviceOptions& options() const { return options_; }
  // Where this device's values go when it needs their room.
  Budget& host_budget() const { return host_budget_; }
  Driver& driver() const { return *driver_; }
  Reservations& reservations() { return reservations_; }
  Counters counters() const;
  // Roughly the most that long jobs could add to their reservations now, using only this kind of
  // room.
  size_t SpareBytes(SpareRoom room) const;

  // Evicts holders of any rank that have not been used since `time`, least recently used first,
  // until there is `enough` room.
  void EvictUnusedSince(CommandQueue& queue, Clock::time_point time,
                        absl::FunctionRef<bool()> enough);

  // Makes a queue if none is idle, so the callers' threads bound their number.
  absl::StatusOr<QueueLoan> BorrowQueue();

  // The same memory, which queues copy at the bus's full speed while the result lives.
  absl::StatusOr<Bytes> Pin(const Bytes& memory);

  // Whether copies are staged in pinned memory and may overlap kernels.
  bool CopiesOverBus() const { return !facts_.is_cpu || options_.copy_as_gpu; }
  // Runs a kernel that declares this much local memory and perhaps uses wgmma, and says whether
  // that worked.
  bool PassesHopperTrial(size_t local_bytes, bool with_wgmma);

  // After a driver error: finds out whether the device still works, and remembers if not.
  void Probe();
  // An error once the device is lost, or a wait for it has lasted longer than `timeout`.
  // Call it about twice a second: see HangDetector.
  absl::Status Health(Duration timeout);
  // Gives the driver back the buffers that have been free for `age`.
  void TrimBuffers(Duration age);

 private:
  friend class CommandQueue;
  friend void RegisterEvictable(Device& device, const std::shared_ptr<Evictable>& holder);

  Device(DeviceKind kind, DeviceFacts facts, DeviceOptions options, Budget& host_budget);

  // Evicts holders, the lowest rank first, until `allocate` gives a buffer or all have been asked.
  absl::StatusOr<Buffer> EvictUntil(CommandQueue& queue,
                                    absl::FunctionRef<absl::StatusOr<Buffer>()> allocate);
  // The same for room that a job has reserved. It keeps trying for a while if other threads are
  // holding memory only for a moment.
  absl::StatusOr<Buffer> EvictForReservation(CommandQueue& queue,
                                             absl::FunctionRef<absl::StatusOr<Buffer>()> allocate);

  const DeviceKind kind_;
  // Constant once Open has returned.
  DeviceFacts facts_;
  const DeviceOptions options_;
  Budget& host_budget_;
  std::unique_ptr<Driver> driver_;
  Reservations reservations_;
  // One list for each EvictionRank.
  std::array<EvictionList, 2> evictables_;

  std::atomic<size_t> queues_on_loan_ = 0;
  // The threads that are in EvictUntil.
  std::atomic<int> evicting_ = 0;

  Mutex mutex_;
  std::vector<std::unique_ptr<CommandQueue>> idle_queues_ ABSL_GUARDED_BY(mutex_);
  HangDetector hang_detector_ ABSL_GUARDED_BY(mutex_);
  absl::Status lost_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
