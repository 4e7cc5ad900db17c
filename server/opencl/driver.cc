#include "server/opencl/driver.h"

#include <sys/prctl.h>

#include <algorithm>
#include <thread>

#include "common/arithmetic.h"

namespace clserve {
namespace {

using std::chrono::microseconds;

// NVIDIA's own waits spin a core for as long as they last. This one spins for `spin` (yielding
// would give the core away for milliseconds), then sleeps for a small part of the time so far,
// which bounds how late it can be.
cl_int PollUntilDone(const cl::Event& event, Clock::time_point start, microseconds spin) {
  constexpr microseconds kShortestNap(20);
  constexpr microseconds kLongestNap(500);
  constexpr int kLateness = 128;
  // By default Linux lengthens every sleep by 50 us.
  [[maybe_unused]] thread_local const int precise_sleeps = prctl(PR_SET_TIMERSLACK, 1000UL);
  while (true) {
    cl_int state = CL_COMPLETE;
    const cl_int error = event.getInfo(CL_EVENT_COMMAND_EXECUTION_STATUS, &state);
    if (error != CL_SUCCESS) return error;
    if (state <= CL_COMPLETE) return state;
    const Clock::duration waited = Clock::now() - start;
    if (waited > spin) {
      std::this_thread::sleep_for(
          std::clamp<Clock::duration>(waited / kLateness, kShortestNap, kLongestNap));
    }
  }
}

}  // namespace

absl::Status ForEachPinnablePart(const Bytes& memory, PartVisitor visit) {
  constexpr size_t kPartBytes = 256 * kMiB;
  for (size_t done = 0; done < memory.size();) {
    const auto address = reinterpret_cast<uintptr_t>(memory.data() + done);
    const size_t bytes = std::min(memory.size() - done, kPartBytes - address % kPartBytes);
    RETURN_IF_ERROR(visit(memory.Sub(done, bytes), done));
    done += bytes;
  }
  return absl::OkStatus();
}

Driver::Driver(Device& device, const cl::Context& context, cl::CommandQueue queue,
               std::string build_options)
    : device_(device),
      context_(context),
      queue_(std::move(queue)),
      buffers_(device, context),
      programs_(context, std::move(build_options)) {}

absl::StatusOr<cl::CommandQueue> Driver::NewQueue() const {
  return device_.facts().is_cpu ? queue_ : MakeQueue();
}

absl::StatusOr<cl::CommandQueue> Driver::NewCopyQueue() const {
  return device_.CopiesOverBus() ? MakeQueue() : queue_;
}

absl::StatusOr<cl::CommandQueue> Driver::MakeQueue() const {
  cl_int error = CL_SUCCESS;
  cl::CommandQueue queue(context_, profiles() ? CL_QUEUE_PROFILING_ENABLE : 0, &error);
  RETURN_IF_ERROR(CheckCl(error, "make a queue"));
  return queue;
}

bool Driver::profiles() const { return device_.facts().is_cpu || device_.options().profile; }

absl::Status Driver::Wait(const cl::Event& event) {
  const Clock::time_point start = Clock::now();
  MutexLock lock(mutex_);
  // Waking from a sleep can take as long as a short job, so one waiter at a time spins through it.
  const microseconds spin(waits_.empty() ? 2000 : 100);
  const auto entry = waits_.insert(start);
  lock.Unlock();
  absl::Status status = InjectedFault(DriverCall::kWait);
  status.Update(CheckCl(device_.facts().is_cpu ? event.wait() : PollUntilDone(event, start, spin),
                        "run a command"));
  lock.Lock();
  waits_.erase(entry);
  return status;
}

std::optional<Clock::time_point> Driver::OldestWait() const {
  const MutexLock lock(mutex_);
  return waits_.empty() ? std::nullopt : std::optional(*waits_.begin());
}

absl::StatusOr<Bytes> Driver::Pin(const Bytes& memory) {
  if (IsPinned(memory)) return memory;
  // OpenCL has no call for this, but NVIDIA's driver pins the host memory of a buffer when it is
  // made. Mapping the buffer, the usual recipe, would take as much device memory again.
  std::vector<cl::Buffer> buffers;
  RETURN_IF_ERROR(ForEachPinnablePart(memory, [&](const Bytes& part, size_t /*offset*/) {
    cl_int error = CL_SUCCESS;
    buffers.emplace_back(context_, CL_MEM_USE_HOST_PTR, part.size(), part.data(), &error);
    return CheckCl(error, "pin memory");
  }));
  auto unpin = [this, memory, buffers = std::move(buffers)](std::byte* start) mutable {
    // The driver must let go before `memory` does.
    buffers.clear();
    const MutexLock lock(mutex_);
    pinned_.erase(start);
  };
  const MutexLock lock(mutex_);
  pinned_[memory.data()] = memory.size();
  return Bytes(std::shared_ptr<std::byte>(memory.data(), std::move(unpin)), memory.data(),
               memory.size());
}

bool Driver::IsPinned(const Bytes& memory) const {
  const MutexLock lock(mutex_);
  auto range = pinned_.upper_bound(memory.data());
  if (range == pinned_.begin()) return false;
  --range;
  return RangeFits(memory.data() - range->first, memory.size(), range->second);
}

absl::Status Driver::InjectedFault(DriverCall call) const {
  const auto& inject = device_.options().inject_fault;
  return inject ? inject(call) : absl::OkStatus();
}

}  // namespace clserve
