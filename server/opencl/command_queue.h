#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include "common/bytes.h"
#include "common/status_macros.h"
#include "server/opencl/buffer.h"
#include "server/opencl/device_facts.h"
#include "server/opencl/kernel.h"

namespace clserve {

// Device time, in seconds.
struct QueueTimes {
  double copy_in = 0;
  double compute = 0;
  double copy_out = 0;
};

// An in-order stream of commands on a device, used by one thread at a time. Methods return once
// their command is queued, unless they say that they wait. The queue holds every Buffer and Bytes
// that a command uses until it has run, so callers may drop theirs at any point.
class CommandQueue {
 public:
  enum class Order {
    kInOrder,
    // Overlaps the commands before it, none of which may still use the destination. Later
    // commands wait for it.
    kAhead,
  };

  static absl::StatusOr<std::unique_ptr<CommandQueue>> Create(Device& device);
  ~CommandQueue();

  Device& device() const;
  const DeviceFacts& facts() const;

  // Moves idle values and indexes off the device if it must. On RESOURCE_EXHAUSTED the scheduler
  // runs the job again with the device to itself, so an operation only has to fit the budget.
  absl::StatusOr<Buffer> Allocate(size_t bytes);

  // Compiles `program` at its first use.
  template <typename... Arguments>
  absl::Status Launch(const Program& program, const char* kernel, Grid grid,
                      const Arguments&... arguments) {
    return LaunchWith(program, kernel, grid, {KernelArgument(arguments)...});
  }

  absl::Status Write(const Bytes& source, const Buffer& target, size_t target_offset = 0,
                     Order order = Order::kInOrder);
  // Writes the pieces end to end.
  absl::Status Gather(std::span<const Bytes> pieces, const Buffer& target, size_t target_offset);
  // `target` is filled by the time Finish returns.
  absl::Status Read(const Buffer& source, size_t source_offset, const Bytes& target);
  absl::Status Copy(const Buffer& source, size_t source_offset, const Buffer& target,
                    size_t target_offset, size_t bytes);
  // Sets each 32-bit word of `target`.
  absl::Status Fill(const Buffer& target, uint32_t word);

  // A new buffer that holds `values`.
  template <typename T>
  absl::StatusOr<Buffer> Upload(std::vector<T> values) {
    const Bytes bytes = Bytes::Own(std::move(values));
    ASSIGN_OR_RETURN(Buffer buffer, Allocate(bytes.size()));
    RETURN_IF_ERROR(Write(bytes, buffer));
    return buffer;
  }

  // Waits for everything queued, and returns the first `count` elements of `source`.
  template <typename T>
  absl::StatusOr<std::vector<T>> Fetch(const Buffer& source, size_t count) {
    const Bytes bytes = Bytes::Allocate(count * sizeof(T));
    RETURN_IF_ERROR(Read(source, 0, bytes));
    RETURN_IF_ERROR(Finish());
    const auto* first = reinterpret_cast<const T*>(bytes.data());
    return std::vector<T>(first, first + count);
  }

  // Ends a tile of long work; a tile should take 5 to 20 ms. Waits for the tile before this one,
  // so that the device stays busy while other queues get their turn, and fails if the call was
  // cancelled or is past its deadline.
  absl::Status EndTile();

  // Waits for everything queued, without spinning for long.
  absl::Status Finish();

  // `interrupt` is what EndTile asks. May be null.
  void set_interrupt(std::function<absl::Status()> interrupt);
  // The times of the commands that have finished since the last call.
  QueueTimes TakeTimes();

 private:
  class Impl;
  explicit CommandQueue(std::unique_ptr<Impl> impl);
  absl::Status LaunchWith(const Program& program, const char* kernel, Grid grid,
                          std::initializer_list<KernelArgument> arguments);

  std::unique_ptr<Impl> impl_;
};

}  // namespace clserve
