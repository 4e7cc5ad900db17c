#pragma once

#include <deque>

#include "server/opencl/pending_commands.h"

namespace clserve {

// A queue's ring of pinned memory. Pageable memory crosses the bus at a fifth of the speed, so
// copies go through here a piece at a time, and the host's copy of one overlaps the bus's of the
// last.
class Staging {
 public:
  // How much of a long transfer usually goes through the ring as one piece.
  static constexpr size_t kBytesPerCopy = kMiB;
  static constexpr size_t kRingBytes = 8 * kBytesPerCopy;

  Staging(Device& device, PendingCommands& commands) : device_(device), commands_(commands) {}

  // Room for the next piece, waiting for the oldest ones if the ring is full.
  absl::StatusOr<Bytes> Acquire(size_t bytes);
  // Call this after queuing the command that uses the piece just acquired. Once that command has
  // ended, the piece is copied to `deliver_to`, unless that is empty.
  void Submit(const Bytes& piece, Bytes deliver_to = {});
  // Waits for the commands of all pieces, unless they are known to have ended, and delivers the
  // pieces.
  absl::Status Drain(bool known_to_have_ended);

 private:
  struct Piece {
    size_t offset;
    cl::Event command;
    Bytes deliver_to;
  };

  absl::Status RetireOldest(bool known_to_have_ended = false);

  Device& device_;
  PendingCommands& commands_;
  Bytes ring_;
  std::deque<Piece> pieces_;
  size_t head_ = 0;
};

}  // namespace clserve
