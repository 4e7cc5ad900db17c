#include "server/rpc/transport/read_monitor.h"

#include <algorithm>

namespace clserve {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kPeriod(5);
// Waking the thread would slow a small call, so it sleeps only after this long without one.
constexpr milliseconds kStayAwake(1000);
// How long a message may keep a permit that others wait for. One that has hardly begun to arrive
// keeps it only until it is inspected a second time.
constexpr milliseconds kLongestWithPermit(250);
constexpr size_t kHardlyBegunBytes = kMiB;
// How long a message may keep its reservation while most of the budget is in use.
constexpr milliseconds kLongestWithReservation(1000);
// A connection may also have received the first bytes of calls that the server has yet to see.
constexpr size_t kToleranceBytes = 16 * kMiB;

}  // namespace

ReadMonitor::ReadMonitor(MessageMemory& memory) : memory_(memory), thread_([this] { Run(); }) {}

ReadMonitor::~ReadMonitor() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  woken_.notify_one();
}

void ReadMonitor::Add(Read& read) {
  const MutexLock lock(mutex_);
  reads_.insert(&read);
  last_added_ = read.since = Clock::now();
  if (std::exchange(asleep_, false)) woken_.notify_one();
}

void ReadMonitor::Remove(Read& read) {
  const MutexLock lock(mutex_);
  reads_.erase(&read);
  overflow_bytes_ -= read.overflow.bytes();
  read.overflow.ShrinkTo(0);
}

void ReadMonitor::Run() {
  MutexLock lock(mutex_);
  while (!stopping_) {
    Inspect();
    asleep_ = reads_.empty() && Clock::now() - last_added_ > kStayAwake;
    while (asleep_ && !stopping_) lock.Wait(woken_);
    if (!stopping_) lock.WaitUntil(woken_, Clock::now() + kPeriod);
  }
}

void ReadMonitor::Inspect() {
  absl::flat_hash_map<const Connection*, std::vector<Read*>> by_connection;
  for (Read* read : reads_) by_connection[read->connection.get()].push_back(read);

  auto earlier = std::exchange(backlogs_, {});
  for (const auto& [connection, reads] : by_connection) {
    Backlog& backlog = backlogs_[connection] = std::move(earlier[connection]);
    InspectConnection(reads, backlog);
  }
  last_inspection_ = Clock::now();
}

void ReadMonitor::InspectConnection(std::span<Read* const> reads, Backlog& backlog) {
  const std::shared_ptr<Connection>& connection = reads.front()->connection;
  const uint64_t consumed = connection->consumed_bytes();
  const std::optional<uint64_t> received = connection->ReceivedBytes();
  if (!received) return;
  const size_t added = backlog.bytes + (*received - backlog.received);
  backlog = {*received, consumed, added - std::min(added, consumed - backlog.consumed), connection};
  // Bytes that gRPC discarded unseen would stay in the backlog for ever, so it starts afresh
  // whenever no message has been on its way since the last inspection.
  const auto is_new = [last = last_inspection_](const Read* read) { return read->since > last; };
  if (std::all_of(reads.begin(), reads.end(), is_new)) {
    backlog.bytes = std::min(backlog.bytes, kToleranceBytes / 2);
    return;
  }

  // Each call may have a window of unread bytes, which the server's bound on memory allows for.
  size_t allowed = connection->calls() * memory_.window_bytes();
  size_t covered = allowed;
  for (Read* read : reads) {
    if (MustGiveUpMemory(*read, backlog.bytes)) {
      read->permit.reset();
      read->reservation.ShrinkTo(0);
      read->covered_bytes = 0;
    }
    allowed += read->max_bytes;
    covered += read->covered_bytes;
  }
  if (backlog.bytes > allowed + kToleranceBytes) {
    // Among several calls the one at fault is unknown, so they are all told to try again.
    const Reason reason = connection->calls() == 1 ? Reason::kTooLarge : Reason::kNoMemory;
    for (Read* read : reads) Refuse(*read, reason);
    backlog.bytes = 0;
    return;
  }

  // The bytes cannot be told apart by message, so each bears an equal part.
  const size_t part = (backlog.bytes - std::min(backlog.bytes, covered)) / reads.size();
  for (Read* read : reads) {
    if (ReserveOverflow(*read, part)) continue;
    Refuse(*read, Reason::kNoMemory);
    backlog.bytes -= part;
  }
}

bool ReadMonitor::MustGiveUpMemory(const Read& read, size_t backlog_bytes) const {
  if (read.since > last_inspection_) return false;
  const Clock::duration age = Clock::now() - read.since;
  if (read.permit != nullptr) {
    return (age > kLongestWithPermit || backlog_bytes < kHardlyBegunBytes) && memory_.has_waiters();
  }
  return read.reservation.bytes() > 0 && !read.keeps_reservation && age > kLongestWithReservation &&
         memory_.budget().used() > memory_.budget().limit() / 2;
}

bool ReadMonitor::ReserveOverflow(Read& read, size_t bytes) {
  overflow_bytes_ -= read.overflow.bytes();
  read.overflow.ShrinkTo(bytes);
  bool fits = bytes <= read.overflow.bytes();
  // Unfinished messages leave half of the budget to those that are whole, so that some calls end.
  if (!fits && overflow_bytes_ + bytes <= memory_.budget().limit() / 2) {
    read.overflow.ShrinkTo(0);
    absl::StatusOr<MessageMemory::Reservation> grown = memory_.Reserve(bytes, read.account);
    fits = grown.ok();
    if (fits) read.overflow = *std::move(grown);
  }
  overflow_bytes_ += read.overflow.bytes();
  return fits;
}

void ReadMonitor::Refuse(Read& read, Reason reason) {
  reads_.erase(&read);
  // At once, or every other message would be refused for want of the same room.
  overflow_bytes_ -= read.overflow.bytes();
  read.overflow.ShrinkTo(0);
  read.refuse(reason);
}

}  // namespace clserve
