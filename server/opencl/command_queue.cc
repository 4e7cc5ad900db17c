#include "server/opencl/command_queue.h"

#include <cstring>

#include "absl/container/flat_hash_map.h"
#include "common/arithmetic.h"
#include "server/opencl/staging.h"

namespace clserve {
namespace {

// NVIDIA's driver sends a write this small along with its command, which beats staging it.
constexpr size_t kInlineWriteBytes = 32 * kKiB;
constexpr uint32_t kPoisonWord = 0x7badc0de;

// Short sources may lie all over memory, as fetched rows do. Asking for each this many early lets
// their cache misses overlap.
constexpr ptrdiff_t kSourcesAhead = 8;
// A write from this many sources is taken to be one of fetched rows.
constexpr size_t kSourcesThatAreRows = 512;

void PrefetchStart(const Bytes& source) {
  constexpr size_t kCacheLineBytes = 64;
  for (size_t at = 0; at < std::min(source.size(), kKiB); at += kCacheLineBytes) {
    __builtin_prefetch(source.data() + at);
  }
}

}  // namespace

class CommandQueue::Impl {
 public:
  Impl(Device& owner, cl::CommandQueue main, cl::CommandQueue beside)
      : device(owner),
        driver(owner.driver()),
        in_order(std::move(main)),
        side_queue(std::move(beside)),
        pending(driver, in_order),
        staging(owner, pending) {}

  absl::Status WriteDirectly(const cl::CommandQueue& on, const Bytes& source, const Buffer& target,
                             size_t offset) {
    return ForEachPinnablePart(source, [&](const Bytes& part, size_t within) {
      return pending.Add(
          "copy to the device",
          {&QueueTimes::copy_in, {source.owner(), target.block()}, on() != in_order()},
          [&](cl::Event* event) {
            return on.enqueueWriteBuffer(target.block()->memory, CL_FALSE, offset + within,
                                         part.size(), part.data(), nullptr, event);
          });
    });
  }

  absl::Status WriteStaged(const cl::CommandQueue& on, std::span<const Bytes> sources,
                           const Buffer& target, size_t offset) {
    size_t left = 0;
    for (const Bytes& source : sources) left += source.size();
    // Many threads gather rows at once, and the bus then loses a third of its time between pieces.
    const size_t most = (sources.size() >= kSourcesThatAreRows ? 2 : 1) * Staging::kBytesPerCopy;
    auto source = sources.begin();
    size_t taken = 0;
    while (left > 0) {
      ASSIGN_OR_RETURN(const Bytes piece, staging.Acquire(std::min(left, most)));
      for (size_t filled = 0; filled < piece.size();) {
        for (; taken == source->size(); taken = 0) ++source;
        if (sources.end() - source > kSourcesAhead) PrefetchStart(source[kSourcesAhead]);
        const size_t bytes = std::min(piece.size() - filled, source->size() - taken);
        std::memcpy(piece.data() + filled, source->data() + taken, bytes);
        filled += bytes;
        taken += bytes;
      }
      RETURN_IF_ERROR(WriteDirectly(on, piece, target, offset));
      staging.Submit(piece);
      RETURN_IF_ERROR(CheckCl(on.flush(), "start a copy"));
      offset += piece.size();
      left -= piece.size();
    }
    return absl::OkStatus();
  }

  absl::Status ReadDirectly(const Buffer& source, size_t offset, const Bytes& target) {
    return ForEachPinnablePart(target, [&](const Bytes& part, size_t within) {
      return pending.Add(
          "copy from the device", {&QueueTimes::copy_out, {source.block(), target.owner()}},
          [&](cl::Event* event) {
            return in_order.enqueueReadBuffer(source.block()->memory, CL_FALSE, offset + within,
                                              part.size(), part.data(), nullptr, event);
          });
    });
  }

  absl::Status Fill(const cl::CommandQueue& on, const Buffer& target, uint32_t word) {
    if (target.size() == 0) return absl::OkStatus();
    return pending.Add(
        "fill a buffer", {&QueueTimes::compute, {target.block()}, on() != in_order()},
        [&](cl::Event* event) {
          return on.enqueueFillBuffer(target.block()->memory, word, 0,
                                      RoundUp(target.size(), sizeof(word)), nullptr, event);
        });
  }

  // Makes the commands that follow wait for those on the side queue.
  absl::Status JoinSideQueue() {
    if (side_queue() == in_order()) return absl::OkStatus();
    return pending.Add("order a copy", {}, [&](cl::Event* event) {
      std::vector<cl::Event> written(1);
      cl_int error = side_queue.enqueueMarkerWithWaitList(nullptr, written.data());
      if (error == CL_SUCCESS) error = side_queue.flush();
      return error != CL_SUCCESS ? error : in_order.enqueueBarrierWithWaitList(&written, event);
    });
  }

  // Adds the compute time since the last call to the device's total.
  void CountBusyTime() {
    const double seconds = pending.times().compute;
    driver.busy_seconds += seconds - std::exchange(counted_seconds, seconds);
  }

  bool ReachesDirectly(const Bytes& memory) const {
    return !device.CopiesOverBus() || driver.IsPinned(memory);
  }

  // Setting arguments is not thread-safe, so each queue has kernel objects of its own.
  absl::StatusOr<cl::Kernel*> FindKernel(const Program& program, const char* name) {
    cl::Kernel& kernel = kernels[absl::StrCat(name, " ", program.file(), program.defines())];
    if (kernel() == nullptr) {
      ASSIGN_OR_RETURN(const cl::Program built, driver.programs().Get(program));
      cl_int error = CL_SUCCESS;
      kernel = cl::Kernel(built, name, &error);
      RETURN_IF_ERROR(CheckCl(error, absl::StrCat("find ", name, " in ", program.file())));
    }
    return &kernel;
  }

  Device& device;
  Driver& driver;
  const cl::CommandQueue in_order;
  // For writes that go ahead.
  const cl::CommandQueue side_queue;
  PendingCommands pending;
  Staging staging;
  // The arguments of ReadAtFinish.
  std::vector<std::pair<Buffer, Bytes>> last_reads;
  absl::flat_hash_map<std::string, cl::Kernel> kernels;
  std::function<absl::Status()> between_tiles;
  double tile_seconds = kTileSeconds;
  Reservation* reservation = nullptr;
  // How much of the compute time in `pending` the device's total has.
  double counted_seconds = 0;
};

absl::StatusOr<std::unique_ptr<CommandQueue>> CommandQueue::Create(Device& device) {
  ASSIGN_OR_RETURN(cl::CommandQueue queue, device.driver().NewQueue());
  ASSIGN_OR_RETURN(cl::CommandQueue side_queue, device.driver().NewCopyQueue());
  return std::unique_ptr<CommandQueue>(
      new CommandQueue(std::make_unique<Impl>(device, std::move(queue), std::move(side_queue))));
}

CommandQueue::CommandQueue(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

CommandQueue::~CommandQueue() = default;

Device& CommandQueue::device() const { return impl_->device; }

const DeviceFacts& CommandQueue::facts() const { return impl_->device.facts(); }

absl::StatusOr<Buffer> CommandQueue::Allocate(size_t bytes) {
  if (bytes > facts().max_buffer_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a buffer of ", FormatBytes(bytes), " does not fit ", facts().id,
                     ", whose largest is ", FormatBytes(facts().max_buffer_bytes)));
  }
  RETURN_IF_ERROR(impl_->driver.InjectedFault(DriverCall::kAllocate));
  const Reservation* const reservation = impl_->reservation;
  if (reservation != nullptr) RETURN_IF_ERROR(FitInReservation(bytes));
  BufferPool& pool = impl_->driver.buffers();
  const auto allocate = [&] {
    return pool.TryAllocate(bytes, reservation != nullptr && reservation->fills_device());
  };
  ASSIGN_OR_RETURN(Buffer buffer, allocate());
  if (!buffer) {
    // This queue's own commands may be all that holds some buffers.
    RETURN_IF_ERROR(Finish());
    ASSIGN_OR_RETURN(buffer, allocate());
  }
  if (!buffer) {
    ASSIGN_OR_RETURN(buffer, reservation != nullptr ? device().EvictForReservation(*this, allocate)
                                                    : device().EvictUntil(*this, allocate));
  }
  if (!buffer) {
    return absl::ResourceExhaustedError(absl::StrCat(
        FormatBytes(bytes), " more does not fit ", facts().id, ", where ",
        FormatBytes(pool.used_bytes()), " of ", FormatBytes(facts().budget_bytes),
        " is in use or has no room in host memory; release handles or raise --device-memory"));
  }
  return HandOut(std::move(buffer));
}

absl::Status CommandQueue::FitInReservation(size_t bytes) {
  Reservation& reservation = *impl_->reservation;
  const size_t excess = reservation.Excess(bytes);
  if (excess == 0) return absl::OkStatus();
  // Plans leave out the buffers that only queued commands hold. If the device has room for those
  // too, that saves waiting for the commands.
  const bool enforced = device().options().enforce_plans;
  if (!enforced &&
      reservation.TryAdd({.device_bytes = excess}, LongJobBytes(facts().budget_bytes))) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(Finish());
  if (!enforced || reservation.Excess(bytes) == 0) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("a buffer of ", bytes, " bytes exceeds the job's plan of ",
                   reservation.need().TotalDeviceBytes(), " bytes by ", reservation.Excess(bytes)));
}

bool CommandQueue::TryClaim(const void* shared_key, size_t bytes) {
  return bytes <= device().SpareBytes(SpareRoom::kFreeOrOptional) && TryHold(shared_key, bytes);
}

void CommandQueue::ReleaseClaims() {
  if (impl_->reservation != nullptr) impl_->reservation->ReturnToPlan();
}

bool CommandQueue::TryHold(const void* shared_key, size_t bytes) {
  return impl_->reservation == nullptr ||
         impl_->reservation->TryAdd({.shared = {{shared_key, bytes}}},
                                    LongJobBytes(facts().budget_bytes));
}

absl::StatusOr<Buffer> CommandQueue::HandOut(Buffer buffer) {
  if (impl_->reservation != nullptr)
    buffer.block()->Charge(impl_->reservation->account(), buffer.size());
  if (device().options().poison_buffers) {
    // On the side queue, it precedes a write that goes ahead, and makes nothing wait for earlier
    // commands, which would hide faults of ordering.
    RETURN_IF_ERROR(impl_->Fill(impl_->side_queue, buffer, kPoisonWord));
    RETURN_IF_ERROR(impl_->JoinSideQueue());
  }
  return buffer;
}

absl::Status CommandQueue::LaunchWith(const Program& program, const char* kernel, Grid grid,
                                      std::initializer_list<KernelArgument> arguments) {
  if (grid.groups == 0 || grid.rows == 0) return absl::OkStatus();
  RETURN_IF_ERROR(impl_->driver.InjectedFault(DriverCall::kLaunch));
  ASSIGN_OR_RETURN(cl::Kernel* const found, impl_->FindKernel(program, kernel));
  PendingCommands::Command command{&QueueTimes::compute};
  cl_uint position = 0;
  size_t local_bytes = 0;
  for (const KernelArgument& argument : arguments) {
    cl_int error = CL_SUCCESS;
    if (argument.buffer == nullptr) {
      error = found->setArg(position, argument.size, argument.value);
      if (argument.value == nullptr) local_bytes += argument.size;
    } else if (const auto& block = argument.buffer->block()) {
      error = found->setArg(position, block->memory);
      command.holds.emplace_back(block);
    } else {
      error = found->setArg(position, cl::Buffer());
    }
    if (error != CL_SUCCESS) {
      return CheckCl(error, absl::StrCat("set argument ", position, " of ", kernel));
    }
    ++position;
  }
  // A CPU that runs the GPU shapes has room for more, and would hide what fails on a GPU.
  if (local_bytes > facts().local_bytes) {
    return absl::InternalError(absl::StrCat(kernel, " asks for ", FormatBytes(local_bytes),
                                            " of local memory, which the device does not have"));
  }
  return impl_->pending.Add(kernel, std::move(command), [&](cl::Event* event) {
    return impl_->in_order.enqueueNDRangeKernel(*found, cl::NullRange,
                                                {grid.groups * grid.group_size, grid.rows},
                                                {grid.group_size, 1}, nullptr, event);
  });
}

absl::Status CommandQueue::Write(const Bytes& source, const Buffer& target, size_t target_offset,
                                 Order order) {
  if (source.size() == 0) return absl::OkStatus();
  const bool ahead = order == Order::kAhead;
  const cl::CommandQueue& queue = ahead ? impl_->side_queue : impl_->in_order;
  absl::Status status = source.size() <= kInlineWriteBytes || impl_->ReachesDirectly(source)
                            ? impl_->WriteDirectly(queue, source, target, target_offset)
                            : impl_->WriteStaged(queue, {&source, 1}, target, target_offset);
  // Also after a failure, since some pieces may be on their way.
  if (ahead) status.Update(impl_->JoinSideQueue());
  return status;
}

absl::Status CommandQueue::Gather(std::span<const Bytes> pieces, const Buffer& target,
                                  size_t target_offset) {
  return impl_->WriteStaged(impl_->in_order, pieces, target, target_offset);
}

absl::Status CommandQueue::Read(const Buffer& source, size_t source_offset, const Bytes& target) {
  if (target.size() == 0) return absl::OkStatus();
  if (impl_->ReachesDirectly(target)) return impl_->ReadDirectly(source, source_offset, target);
  for (size_t done = 0; done < target.size(); done += Staging::kBytesPerCopy) {
    const size_t bytes = std::min(target.size() - done, Staging::kBytesPerCopy);
    ASSIGN_OR_RETURN(const Bytes piece, impl_->staging.Acquire(bytes));
    RETURN_IF_ERROR(impl_->ReadDirectly(source, source_offset + done, piece));
    impl_->staging.Submit(piece, target.Sub(done, bytes));
  }
  return absl::OkStatus();
}

void CommandQueue::ReadAtFinish(Buffer source, Bytes target) {
  impl_->last_reads.emplace_back(std::move(source), std::move(target));
}

absl::Status CommandQueue::Copy(const Buffer& source, size_t source_offset, const Buffer& target,
                                size_t target_offset, size_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  return impl_->pending.Add("copy a buffer",
                            {&QueueTimes::compute, {source.block(), target.block()}},
                            [&](cl::Event* event) {
                              return impl_->in_order.enqueueCopyBuffer(
                                  source.block()->memory, target.block()->memory, source_offset,
                                  target_offset, bytes, nullptr, event);
                            });
}

absl::Status CommandQueue::Fill(const Buffer& target, uint32_t word) {
  return impl_->Fill(impl_->in_order, target, word);
}

absl::Status CommandQueue::EndTile() {
  RETURN_IF_ERROR(impl_->pending.EndTile());
  impl_->CountBusyTime();
  return impl_->between_tiles ? impl_->between_tiles() : absl::OkStatus();
}

double CommandQueue::tile_seconds() const { return impl_->tile_seconds; }

absl::Status CommandQueue::Finish() {
  absl::Status status;
  for (const auto& [source, target] : impl_->last_reads) status.Update(Read(source, 0, target));
  impl_->last_reads.clear();
  status.Update(impl_->pending.Finish());
  const Clock::time_point start = Clock::now();
  status.Update(impl_->staging.Drain(/*known_to_have_ended=*/status.ok()));
  impl_->pending.times().copy_out += SecondsSince(start);
  return status;
}

void CommandQueue::set_between_tiles(std::function<absl::Status()> between_tiles) {
  impl_->between_tiles = std::move(between_tiles);
}

void CommandQueue::set_tile_seconds(double seconds) { impl_->tile_seconds = seconds; }

void CommandQueue::set_reservation(Reservation* reservation) { impl_->reservation = reservation; }

QueueTimes CommandQueue::TakeTimes() {
  impl_->CountBusyTime();
  impl_->counted_seconds = 0;
  return std::exchange(impl_->pending.times(), {});
}

}  // namespace clserve
