#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "common/mutex.h"
#include "common/tensor.h"
#include "server/opencl/command_queue.h"
#include "server/opencl/evictable.h"

namespace clserve {

class Value;
using ValuePtr = std::shared_ptr<Value>;

// A tensor that never changes, in host memory, on devices, or both. Thread-safe.
//
// A value starts out belonging to one call, whose queue orders its uses. Keep makes one that can
// outlive the call, be used from any queue, and move to host memory when its device needs room.
class Value final : public Evictable, public std::enable_shared_from_this<Value> {
 public:
  // A view of a message, a small table or shared memory. A client can change shared memory at any
  // moment, so check a copy on the device, never the source.
  static ValuePtr Borrowing(Tensor tensor);
  // Host memory that the server owns and has counted against the host budget.
  static ValuePtr OnHost(Tensor tensor);
  // A read-only mapping of a file that never changes. It counts against no budget, is fit to
  // outlive a call, and stays mapped when a device has a copy.
  static ValuePtr Mapped(Tensor tensor);
  // The commands that fill `buffer` may still be queued.
  static ValuePtr OnDevice(TensorSpec spec, Buffer buffer);

  const TensorSpec& spec() const { return spec_; }

  // The whole value on the queue's device, copied there if need be. It stays there while the
  // buffer is held.
  absl::StatusOr<Buffer> On(CommandQueue& queue);
  // The same if it is there already, and otherwise null.
  Buffer FindOn(const Device& device);
  // Whether On would return without copying.
  bool IsOn(const Device& device) const;
  // The whole value where it is now: on `device` if it is there, else in host memory, else on
  // another device.
  std::variant<Bytes, Buffer> NearestTo(const Device& device);
  // What it takes of the host budget now.
  size_t HostBytes() const;
  bool IsMapped() const { return origin_ == Origin::kMapped; }
  // Whether it may outlive a call. Calls then share it, and also the copy that On makes.
  bool IsKept() const;

  // Queues a copy of some of the bytes from wherever they are. The way to stream a large value.
  absl::Status CopyTo(CommandQueue& queue, size_t offset, size_t bytes, const Buffer& target,
                      size_t target_offset = 0,
                      CommandQueue::Order order = CommandQueue::Order::kInOrder);
  // `target` is filled by the time the queue finishes.
  absl::Status ReadInto(CommandQueue& queue, size_t offset, const Bytes& target);

  // This value, or a copy if it is borrowed, fit to outlive the call. Waits for the queue.
  absl::StatusOr<ValuePtr> Keep(CommandQueue& queue);

  void Evict(CommandQueue& queue) override;

 private:
  // Where the bytes are now. Holding a copy keeps them there.
  struct Places {
    std::optional<Bytes> host;
    std::vector<Buffer> buffers;
  };

  enum class Origin { kBorrowed, kOwned, kMapped };

  Value(TensorSpec spec, Places places, Origin origin);
  Places places() const ABSL_LOCKS_EXCLUDED(mutex_);
  void PinFor(Device& device);

  const TensorSpec spec_;
  const Origin origin_;
  // Pinning gigabytes takes too long to hold `mutex_` for.
  Mutex pin_mutex_;
  mutable Mutex mutex_;
  Places places_ ABSL_GUARDED_BY(mutex_);
  bool kept_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
