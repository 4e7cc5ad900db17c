#pragma once

#include <deque>

#include "server/opencl/pending_commands.h"

namespace clserve {

// A queue's ring of pinned memory. Pageable memory crosses the bus at a fifth of the speed, so
// copies go through here a piece at a time, and the host's copy of one overlaps the bus's of the
// last.
class Staging {
 public:
  static constexpr size_t kMaxPiece = kMiB;
  static constexpr size_t kRingBytes = 8 * kMaxPiece;

  Staging(Device& device, PendingCommands& commands) : device_(device), commands_(commands) {}

  // Room for the next piece, waiting for the oldest ones if the ring is full.
  absl::StatusOr<Bytes> Acquire(size_t bytes);
  // The last command uses the piece just acquired. Once it has ended, the piece is copied to
  // `deliver_to`.
  void Submit(const Bytes& piece, Bytes deliver_to = {});
  // Delivers every piece.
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
