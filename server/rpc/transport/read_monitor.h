#pragma once

#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/rpc/transport/connections.h"
#include "server/rpc/transport/message_memory.h"

namespace clserve {

// Watches the messages that gRPC is buffering. Once gRPC is asked for a message it takes one of any
// size, for any length of time, and reports nothing until it has it all. So every few milliseconds
// this asks the kernel what the connections of such messages have received, and then:
//
// - refuses a message that has outgrown its limit;
// - takes a slow message's reservation or permit back, if other calls need it;
// - counts what has arrived beyond a reservation against the budget, or refuses the message.
//
// Thread-safe.
class ReadMonitor {
 public:
  enum class Reason { kTooLarge, kNoMemory };

  // A message that gRPC has been asked for. Between Add and Remove only the monitor may touch it.
  struct Read {
    const std::shared_ptr<Connection>& connection;
    Account& account;
    // What the call announced, or else the most that a message may have.
    size_t max_bytes = 0;
    // How much of the message `reservation` or `permit` has room for.
    size_t covered_bytes = 0;
    MessageMemory::Reservation& reservation;
    MessageMemory::Permit permit = MessageMemory::NoPermit();
    // For a stream that is under way, which must not fail halfway for want of memory.
    bool keeps_reservation = false;
    // Ends the call, which makes gRPC give up the read. It is called at most once.
    std::function<void(Reason)> refuse;

    Clock::time_point since;
    // Memory for what has arrived beyond `covered_bytes`.
    MessageMemory::Reservation overflow;
  };

  explicit ReadMonitor(MessageMemory& memory);
  ~ReadMonitor();

  void Add(Read& read);
  void Remove(Read& read);

 private:
  // The bytes that a connection has received and no call has consumed. Each estimate of what was
  // consumed is generous, so this is never more than gRPC holds.
  struct Backlog {
    uint64_t received = 0;
    uint64_t consumed = 0;
    size_t bytes = 0;
    // Keeps the connection's address from being reused.
    std::shared_ptr<Connection> connection;
  };

  void Run();
  void Inspect() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // `reads` are those of one connection.
  void InspectConnection(std::span<Read* const> reads, Backlog& backlog)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MustGiveUpMemory(const Read& read, size_t backlog_bytes) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Resizes `read.overflow`. False if there is no room.
  bool ReserveOverflow(Read& read, size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Refuse(Read& read, Reason reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  MessageMemory& memory_;
  Mutex mutex_;
  std::condition_variable woken_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  bool asleep_ ABSL_GUARDED_BY(mutex_) = false;
  Clock::time_point last_added_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point last_inspection_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<Read*> reads_ ABSL_GUARDED_BY(mutex_);
  // Of the connections that had reads at the last inspection.
  absl::flat_hash_map<const Connection*, Backlog> backlogs_ ABSL_GUARDED_BY(mutex_);
  // The sum of all reads' `overflow`.
  size_t overflow_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::jthread thread_;
};

}  // namespace clserve
