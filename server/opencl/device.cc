#include "server/opencl/device.h"

#include <algorithm>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "server/base/log.h"
#include "server/opencl/driver.h"
#include "server/opencl/measure_rates.h"

namespace clserve {
namespace {

// What every GPU of the last ten years has, and what the GPU launch shapes are written for.
constexpr size_t kGpuLocalBytes = 48 * kKiB;
// mma.sync with 16 x 8 x 16 float16 operands arrived with Ampere.
constexpr cl_uint kFirstTensorCoreGeneration = 8;
// NVIDIA's driver reports 48 KiB of local memory and holds arguments to that, but lets a kernel
// declare all that the hardware has. Seen on Hopper with this version. No document promises it,
// or the way that programs get to use wgmma, so both are tried at the start.
constexpr cl_uint kHopperGeneration = 9;
constexpr int kFirstDriverWithAllLocalMemory = 580;
constexpr size_t kHopperLocalBytes = 227 * kKiB;
// Drivers keep a few words of it for themselves.
constexpr size_t kLocalBytesForDriver = kKiB;
constexpr std::chrono::seconds kLongestWaitForTransfers(1);

bool HostHasVnni() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

bool HostHasVectorPopcount() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512vpopcntdq");
#else
  return false;
#endif
}

DeviceFacts FactsOf(const FoundDevice& found, const cl::Device& device, size_t budget_bytes,
                    const DeviceOptions& options) {
  DeviceFacts facts{.id = found.id, .name = found.name};
  facts.is_cpu = found.kind.type == "cpu";
  facts.has_vnni = facts.is_cpu && HostHasVnni();
  facts.shape = options.shape.value_or(facts.is_cpu ? LaunchShape::kCpu : LaunchShape::kGpu);
  facts.has_ptx = found.kind.backend == "nvidia" && !options.shape;
  if (options.emulate_tensor_cores) {
    facts.tensor_cores = TensorCores::kEmulated;
    facts.has_warpgroups = true;
  } else if (facts.has_ptx && device.getInfo<CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV>() >=
                                  kFirstTensorCoreGeneration) {
    facts.tensor_cores = TensorCores::kNative;
  }
  facts.compute_units = static_cast<int>(device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>());
  facts.local_bytes = facts.declared_local_bytes = device.getInfo<CL_DEVICE_LOCAL_MEM_SIZE>();
  if (facts.shape == LaunchShape::kGpu) {
    facts.local_bytes = std::min(facts.local_bytes, kGpuLocalBytes);
  }
  facts.memory_bytes = found.memory_bytes;
  facts.budget_bytes = budget_bytes;
  const size_t largest = std::min({budget_bytes, options.max_buffer_bytes.value_or(budget_bytes),
                                   size_t{device.getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>()}});
  facts.max_buffer_bytes = largest / 256 * 256;
  return facts;
}

bool MayHaveHopperLocalMemory(const cl::Device& device, const DeviceFacts& facts) {
  return facts.has_ptx &&
         device.getInfo<CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV>() == kHopperGeneration &&
         std::stoi(device.getInfo<CL_DRIVER_VERSION>()) >= kFirstDriverWithAllLocalMemory;
}

std::string BuildOptions(const FoundDevice& found, const cl::Device& device,
                         const DeviceFacts& facts) {
  const bool gpu_shape = facts.shape == LaunchShape::kGpu;
  std::string options = absl::StrCat("-cl-std=CL1.2 -w -DGPU_SHAPE=", gpu_shape ? 1 : 0,
                                     " -DCPU_SHAPE=", gpu_shape ? 0 : 1);
  if (facts.has_ptx) options += " -DNVIDIA_PTX";
  if (facts.tensor_cores == TensorCores::kNative) options += " -DNVIDIA_SM80";
  if (facts.has_vnni) options += " -DHOST_HAS_VNNI";
  if (facts.is_cpu && HostHasVectorPopcount()) options += " -DHOST_HAS_VECTOR_POPCOUNT";
  if ((device.getInfo<CL_DEVICE_SINGLE_FP_CONFIG>() & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) {
    options += " -cl-fp32-correctly-rounded-divide-sqrt";
  }
  // PoCL's devices share compiled kernels whose options are equal, and would then abort as its
  // queues do: see Driver::NewQueue.
  if (found.kind.backend == "pocl") absl::StrAppend(&options, " -DPOCL_DEVICE=", found.position);
  return options;
}

}  // namespace

Device::Device(DeviceKind kind, DeviceFacts facts, DeviceOptions options, Budget& host_budget)
    : kind_(std::move(kind)),
      facts_(std::move(facts)),
      options_(std::move(options)),
      host_budget_(host_budget),
      reservations_(facts_.budget_bytes) {}

Device::~Device() = default;

absl::StatusOr<std::unique_ptr<Device>> Device::Open(const FoundDevice& found, size_t budget_bytes,
                                                     DeviceOptions options, Budget& host_budget) {
  const cl::Device handle(static_cast<cl_device_id>(found.handle), /*retainObject=*/true);
  cl_int error = CL_SUCCESS;
  const cl::Context context(handle, nullptr, nullptr, nullptr, &error);
  RETURN_IF_ERROR(CheckCl(error, absl::StrCat("open ", found.id)));
  cl::CommandQueue queue(context, CL_QUEUE_PROFILING_ENABLE, &error);
  RETURN_IF_ERROR(CheckCl(error, absl::StrCat("make a queue on ", found.id)));

  const DeviceFacts facts = FactsOf(found, handle, budget_bytes, options);
  std::unique_ptr<Device> device(new Device(found.kind, facts, std::move(options), host_budget));
  device->driver_ = std::make_unique<Driver>(*device, context, std::move(queue),
                                             BuildOptions(found, handle, facts));
  if (MayHaveHopperLocalMemory(handle, facts)) {
    const size_t tried_bytes = kHopperLocalBytes - kLocalBytesForDriver;
    device->facts_.has_warpgroups = device->PassesHopperTrial(tried_bytes, /*with_wgmma=*/true);
    if (!device->facts_.has_warpgroups) Log(LogLevel::kWarning, "wgmma_unused", {{"id", facts.id}});
    if (device->facts_.has_warpgroups ||
        device->PassesHopperTrial(tried_bytes, /*with_wgmma=*/false)) {
      device->facts_.declared_local_bytes = kHopperLocalBytes;
    } else {
      Log(LogLevel::kWarning, "local_memory_limited",
          {{"id", facts.id}, {"limit", FormatBytes(facts.declared_local_bytes)}});
    }
  }
  // The constants that predict times were measured on Hopper, so it needs no correction.
  if (!facts.is_cpu &&
      !(found.kind.backend == "nvidia" &&
        handle.getInfo<CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV>() == kHopperGeneration)) {
    ASSIGN_OR_RETURN(const QueueLoan timed, device->BorrowQueue());
    device->facts_.rates = MeasureRates(*timed).value_or(DeviceRates{});
  }
  return device;
}

bool Device::PassesHopperTrial(size_t local_bytes, bool with_wgmma) {
  // As in the kernel.
  constexpr size_t kWorkItems = 128;
  constexpr int32_t kExpected = 32;
  Program program("try_hopper.cl");
  program.Define("WORDS", local_bytes / sizeof(uint32_t));
  if (with_wgmma) program.ForHopper();
  const auto run = [&]() -> absl::StatusOr<std::vector<int32_t>> {
    ASSIGN_OR_RETURN(const QueueLoan queue, BorrowQueue());
    ASSIGN_OR_RETURN(const Buffer results, queue->Upload(std::vector<int32_t>(kWorkItems)));
    RETURN_IF_ERROR(queue->Launch(program, "TryHopper", {.group_size = kWorkItems}, results));
    return queue->Fetch<int32_t>(results, kWorkItems);
  };
  const absl::StatusOr<std::vector<int32_t>> results = run();
  return results.ok() && *results == std::vector(kWorkItems, kExpected);
}

Device::Counters Device::counters() const {
  return {.used_bytes = driver_->buffers().used_bytes(),
          .compiles = driver_->programs().compiles(),
          .driver_allocations = driver_->buffers().driver_allocations(),
          .busy_seconds = driver_->busy_seconds};
}

absl::StatusOr<Device::QueueLoan> Device::BorrowQueue() {
  std::unique_ptr<CommandQueue> queue;
  if (const MutexLock lock(mutex_); !idle_queues_.empty()) {
    queue = std::move(idle_queues_.back());
    idle_queues_.pop_back();
  }
  if (queue == nullptr) {
    ASSIGN_OR_RETURN(queue, CommandQueue::Create(*this));
  }
  ++queues_on_loan_;
  return QueueLoan(queue.release(), [](CommandQueue* returned) {
    // A borrower that cares how its commands ended has finished the queue itself.
    returned->Finish().IgnoreError();
    returned->set_between_tiles(nullptr);
    returned->set_tile_seconds(kTileSeconds);
    returned->set_reservation(nullptr);
    returned->TakeTimes();
    Device& device = returned->device();
    --device.queues_on_loan_;
    const MutexLock lock(device.mutex_);
    device.idle_queues_.emplace_back(returned);
  });
}

absl::StatusOr<Bytes> Device::Pin(const Bytes& memory) {
  if (!CopiesOverBus() || !options().driver_is_thread_safe) return memory;
  return driver_->Pin(memory);
}

void Device::Probe() {
  const auto round_trip = [this]() -> absl::Status {
    ASSIGN_OR_RETURN(const QueueLoan queue, BorrowQueue());
    ASSIGN_OR_RETURN(const Buffer word, queue->Upload(std::vector<uint32_t>{1}));
    return queue->Fetch<uint32_t>(word, 1).status();
  };
  if (const absl::Status status = round_trip(); absl::IsInternal(status)) {
    const MutexLock lock(mutex_);
    lost_.Update(absl::UnavailableError(absl::StrCat(facts_.id, " is lost: ", status.message())));
  }
}

absl::Status Device::Health(Duration timeout) {
  const std::optional<Clock::time_point> oldest_wait = driver_->OldestWait();
  const MutexLock lock(mutex_);
  if (hang_detector_.Observe(oldest_wait, Clock::now()) > timeout) {
    return absl::UnavailableError(
        absl::StrCat(facts_.id, " is hung: a command has not ended in ", timeout.count(), " s"));
  }
  return lost_;
}

void Device::TrimBuffers(Duration age) {
  if (!options().driver_is_thread_safe) return;
  driver_->buffers().Trim(Clock::now() - std::chrono::duration_cast<Clock::duration>(age));
}

size_t Device::SpareBytes(SpareRoom room) const {
  const size_t limit = LongJobBytes(facts_.budget_bytes);
  const size_t unreserved = limit - std::min(limit, reservations_.Total().TotalDeviceBytes());
  size_t available = facts_.budget_bytes;
  if (room == SpareRoom::kFreeOrOptional) {
    for (const auto& holder : evictables_[static_cast<int>(EvictionRank::kOptional)].Holders()) {
      available += holder->IdleBytes(*this);
    }
  }
  const size_t claimed = driver_->buffers().used_bytes() + reservations_.UnspentBytes();
  return std::min(unreserved, available - std::min(available, claimed));
}

void RegisterEvictable(Device& device, const std::shared_ptr<Evictable>& holder) {
  device.evictables_[static_cast<int>(holder->rank())].Add(holder);
}

absl::StatusOr<Buffer> Device::EvictUntil(CommandQueue& queue,
                                          absl::FunctionRef<absl::StatusOr<Buffer>()> allocate) {
  ++evicting_;
  const absl::Cleanup done = [this] { --evicting_; };
  for (EvictionList& list : evictables_) {
    // The first pass uses what is left of an earlier sort.
    for (const bool sort : {false, true}) {
      if (sort) list.Sort();
      while (const std::shared_ptr<Evictable> holder = list.Next()) {
        holder->Evict(queue);
        ASSIGN_OR_RETURN(Buffer buffer, allocate());
        if (buffer) return buffer;
      }
    }
  }
  return allocate();
}

void Device::EvictUnusedSince(CommandQueue& queue, Clock::time_point time,
                              absl::FunctionRef<bool()> enough) {
  ++evicting_;
  const absl::Cleanup done = [this] { --evicting_; };
  for (EvictionList& list : evictables_) {
    list.Sort();
    while (const std::shared_ptr<Evictable> holder = list.Next()) {
      if (holder->last_use() > time) break;
      holder->Evict(queue);
      if (enough()) return;
    }
  }
}

absl::StatusOr<Buffer> Device::EvictForReservation(
    CommandQueue& queue, absl::FunctionRef<absl::StatusOr<Buffer>()> allocate) {
  // What another job was using when it was asked may be idle a moment later.
  constexpr int kLeastTries = 3;
  // An upload, a download or an eviction holds a buffer that no reservation covers.
  const auto others_are_copying = [this] {
    return evicting_ > 0 || queues_on_loan_ > reservations_.count();
  };
  const Clock::time_point give_up = Clock::now() + kLongestWaitForTransfers;
  for (int tries = 1;; ++tries) {
    const bool were_copying = others_are_copying();
    ASSIGN_OR_RETURN(Buffer buffer, EvictUntil(queue, allocate));
    const bool may_succeed =
        were_copying || others_are_copying() || (tries < kLeastTries && queues_on_loan_ > 1);
    if (buffer || !may_succeed || Clock::now() > give_up) return buffer;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace clserve
