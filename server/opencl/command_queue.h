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
#include "server/opencl/evictable.h"
#include "server/opencl/kernel.h"
#include "server/opencl/reservations.h"

namespace clserve {

// How long a tile of long work usually is, so that other work gets its turn.
inline constexpr double kTileSeconds = 0.015;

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

  // A new buffer. It evicts idle values and indexes if it must. Within a job's reservation, it
  // fails only if those have no room in host memory either.
  absl::StatusOr<Buffer> Allocate(size_t bytes);

  // Adds to the job's reservation something unplanned that it can do without and is about to build,
  // such as a second screen. False if that would evict more than optional things, or take what
  // running jobs have reserved.
  bool TryClaim(const void* shared_key, size_t bytes);
  // Adds to the job's reservation something unplanned that is on the device already, since it
  // cannot be evicted while the job uses it. If this returns false, the job must do without it.
  bool TryHold(const void* shared_key, size_t bytes);
  // The job has let go of all that it claimed or held, and what it has built for an index is now
  // idle like anything else that the device keeps. Other jobs can then have that room.
  void ReleaseClaims();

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

  // Like Read of all of `target`, but queued only when Finish is next called, so `source` must not
  // change until then. If several processes share a GPU, a read between two kernels hands it to
  // another process.
  void ReadAtFinish(Buffer source, Bytes target);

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
  // so that the device stays busy, and then for the job's next turn. It fails if the call was
  // cancelled or is past its deadline.
  absl::Status EndTile();
  // How long the next tile should be, if the work can be cut freely. It is less than kTileSeconds
  // while short jobs keep arriving.
  double tile_seconds() const;

  // Waits for everything queued, without spinning for long.
  absl::Status Finish();

  // EndTile calls `between_tiles`, which may block, and returns its status. May be null.
  void set_between_tiles(std::function<absl::Status()> between_tiles);
  void set_tile_seconds(double seconds);
  // What allocations are charged to. Null for work that is not a job, such as a transfer.
  void set_reservation(Reservation* reservation);
  // The times of the commands that have finished since the last call.
  QueueTimes TakeTimes();

 private:
  class Impl;
  explicit CommandQueue(std::unique_ptr<Impl> impl);
  // Makes room for `bytes` more in the job's reservation, if it can.
  absl::Status FitInReservation(size_t bytes);
  // Charges a new buffer to the job, and poisons it if the options say so.
  absl::StatusOr<Buffer> HandOut(Buffer buffer);
  absl::Status LaunchWith(const Program& program, const char* kernel, Grid grid,
                          std::initializer_list<KernelArgument> arguments);

  std::unique_ptr<Impl> impl_;
};

}  // namespace clserve
