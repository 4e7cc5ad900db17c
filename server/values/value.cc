#include "server/values/value.h"

#include <algorithm>
#include <cstring>

#include "server/opencl/device.h"
#include "server/values/value_builder.h"

namespace clserve {
namespace {

// Null if none is on `device`.
Buffer FindBufferOn(const std::vector<Buffer>& buffers, const Device& device) {
  const auto found = std::find_if(buffers.begin(), buffers.end(), [&](const Buffer& buffer) {
    return &buffer.device() == &device;
  });
  return found == buffers.end() ? Buffer() : *found;
}

// Pinning the server's own memory is quicker than staging it once. Memory that the
// device cannot pin is staged all the same.
Bytes PinnedIfLarge(const Bytes& memory, Device& device) {
  constexpr size_t kLeastPinnedBytes = 16 * kMiB;
  return memory.size() < kLeastPinnedBytes ? memory : device.Pin(memory).value_or(memory);
}

absl::Status ReadFromOtherDevice(const Buffer& source, size_t offset, const Bytes& target) {
  ASSIGN_OR_RETURN(const Device::QueueLoan queue, source.device().BorrowQueue());
  RETURN_IF_ERROR(queue->Read(source, offset, target));
  return queue->Finish();
}

}  // namespace

Value::Value(TensorSpec spec, Places places, Origin origin)
    : spec_(std::move(spec)),
      origin_(origin),
      places_(std::move(places)),
      kept_(origin == Origin::kMapped) {}

ValuePtr Value::Borrowing(Tensor tensor) {
  return ValuePtr(
      new Value(std::move(tensor.spec), {.host = std::move(tensor.data)}, Origin::kBorrowed));
}

ValuePtr Value::OnHost(Tensor tensor) {
  return ValuePtr(
      new Value(std::move(tensor.spec), {.host = std::move(tensor.data)}, Origin::kOwned));
}

ValuePtr Value::Mapped(Tensor tensor) {
  return ValuePtr(
      new Value(std::move(tensor.spec), {.host = std::move(tensor.data)}, Origin::kMapped));
}

ValuePtr Value::OnDevice(TensorSpec spec, Buffer buffer) {
  return ValuePtr(new Value(std::move(spec), {.buffers = {std::move(buffer)}}, Origin::kOwned));
}

Value::Places Value::places() const {
  const MutexLock lock(mutex_);
  return places_;
}

void Value::PinFor(Device& device) {
  const MutexLock pinning(pin_mutex_);
  const std::optional<Bytes> host = places().host;
  if (!host) return;
  const Bytes pinned = PinnedIfLarge(*host, device);
  const MutexLock lock(mutex_);
  if (places_.host && places_.host->data() == pinned.data()) places_.host = pinned;
}

Buffer Value::FindOn(const Device& device) {
  Touch();
  const MutexLock lock(mutex_);
  return FindBufferOn(places_.buffers, device);
}

std::variant<Bytes, Buffer> Value::NearestTo(const Device& device) {
  const Places now = places();
  if (Buffer here = FindBufferOn(now.buffers, device)) return here;
  if (now.host) return *now.host;
  return now.buffers.front();
}

size_t Value::HostBytes() const {
  const MutexLock lock(mutex_);
  return places_.host && origin_ == Origin::kOwned ? spec_.bytes() : 0;
}

bool Value::IsOn(const Device& device) const {
  const MutexLock lock(mutex_);
  return static_cast<bool>(FindBufferOn(places_.buffers, device));
}

bool Value::IsKept() const {
  const MutexLock lock(mutex_);
  return kept_;
}

absl::StatusOr<Buffer> Value::On(CommandQueue& queue) {
  Touch();
  MutexLock lock(mutex_);
  if (Buffer found = FindBufferOn(places_.buffers, queue.device())) return found;
  const bool kept = kept_;
  lock.Unlock();

  ASSIGN_OR_RETURN(Buffer buffer, queue.Allocate(spec_.bytes()));
  RETURN_IF_ERROR(CopyTo(queue, 0, spec_.bytes(), buffer));
  if (!kept) return buffer;

  // Other queues may use the copy as soon as they see it.
  RETURN_IF_ERROR(queue.Finish());
  RegisterEvictable(queue.device(), shared_from_this());
  lock.Lock();
  if (Buffer found = FindBufferOn(places_.buffers, queue.device())) return found;
  places_.buffers.push_back(buffer);
  if (!IsMapped()) places_.host.reset();
  return buffer;
}

absl::Status Value::CopyTo(CommandQueue& queue, size_t offset, size_t bytes, const Buffer& target,
                           size_t target_offset, CommandQueue::Order order) {
  Touch();
  if (origin_ == Origin::kOwned) PinFor(queue.device());
  const Places now = places();
  if (const Buffer source = FindBufferOn(now.buffers, queue.device())) {
    return queue.Copy(source, offset, target, target_offset, bytes);
  }
  if (now.host) return queue.Write(now.host->Sub(offset, bytes), target, target_offset, order);

  constexpr size_t kRelayBytes = 16 * kMiB;
  for (size_t done = 0; done < bytes; done += kRelayBytes) {
    const Bytes relay = Bytes::Allocate(std::min(bytes - done, kRelayBytes));
    RETURN_IF_ERROR(ReadFromOtherDevice(now.buffers.front(), offset + done, relay));
    RETURN_IF_ERROR(queue.Write(relay, target, target_offset + done));
    RETURN_IF_ERROR(queue.Finish());
  }
  return absl::OkStatus();
}

absl::Status Value::ReadInto(CommandQueue& queue, size_t offset, const Bytes& target) {
  if (target.size() == 0) return absl::OkStatus();
  Touch();
  const Places now = places();
  if (now.host) {
    // A client may have made its input and its output overlap in shared memory.
    std::memmove(target.data(), now.host->data() + offset, target.size());
    return absl::OkStatus();
  }
  if (const Buffer source = FindBufferOn(now.buffers, queue.device())) {
    return queue.Read(source, offset, target);
  }
  return ReadFromOtherDevice(now.buffers.front(), offset, target);
}

absl::StatusOr<ValuePtr> Value::Keep(CommandQueue& queue) {
  if (origin_ == Origin::kBorrowed) {
    ASSIGN_OR_RETURN(const ValueBuilder copy, ValueBuilder::Create(queue, spec_, spec_.bytes()));
    RETURN_IF_ERROR(copy.Write(queue, 0, *places().host));
    ASSIGN_OR_RETURN(const ValuePtr built, copy.Build(queue));
    return built->Keep(queue);
  }
  RETURN_IF_ERROR(queue.Finish());
  for (const Buffer& buffer : places().buffers) {
    RegisterEvictable(buffer.device(), shared_from_this());
  }
  const MutexLock lock(mutex_);
  kept_ = true;
  return shared_from_this();
}

void Value::Evict(CommandQueue& queue) {
  MutexLock lock(mutex_);
  const Buffer buffer = FindBufferOn(places_.buffers, queue.device());
  // Any holder besides `places_` and this function is using it.
  if (!buffer || buffer.block().use_count() > 2) return;
  if (!places_.host && places_.buffers.size() == 1) {
    lock.Unlock();
    absl::StatusOr<Bytes> host = queue.device().host_budget().Allocate(spec_.bytes());
    if (host.ok()) host = PinnedIfLarge(*host, queue.device());
    // With nowhere to go, the value stays.
    if (!host.ok() || !queue.Read(buffer, 0, *host).ok() || !queue.Finish().ok()) return;
    lock.Lock();
    places_.host = *host;
  }
  std::erase_if(places_.buffers,
                [&](const Buffer& held) { return held.block() == buffer.block(); });
}

}  // namespace clserve
