#pragma once

#include <deque>

#include "absl/container/inlined_vector.h"
#include "server/opencl/driver.h"

namespace clserve {

// The commands that a queue has queued and not yet seen end: what each holds, and the time they
// took.
class PendingCommands {
 public:
  struct Command {
    // What its time is added to. Null if it counts for nothing.
    double QueueTimes::*phase;
    absl::InlinedVector<std::shared_ptr<const void>, 6> holds;
    // Whether it is on the side queue, where it may end before earlier commands do. Such a command
    // is always followed by one that waits for it.
    bool ahead = false;
    cl::Event event;
    Clock::time_point queued;
  };

  PendingCommands(Driver& driver, cl::CommandQueue queue)
      : driver_(driver), queue_(std::move(queue)) {}

  // Runs `enqueue(&event)`, which returns OpenCL's error code.
  template <typename Enqueue>
  absl::Status Add(const char* action, Command command, Enqueue enqueue) {
    command.queued = Clock::now();
    RETURN_IF_ERROR(CheckCl(enqueue(&command.event), action));
    unflushed_ = true;
    commands_.push_back(std::move(command));
    return absl::OkStatus();
  }
  const cl::Event& last_event() const { return commands_.back().event; }

  // Blocks until one of the commands has ended.
  absl::Status Wait(const cl::Event& event);
  // These two wait for commands, and let go of what they held even if they failed. EndTile waits
  // for those that came before its last call.
  absl::Status EndTile();
  absl::Status Finish() { return Retire(commands_.size()); }

  // The times of the commands that have ended. The queue may add time of its own.
  QueueTimes& times() { return times_; }

 private:
  absl::Status Flush();
  absl::Status Retire(size_t count);
  size_t CountEnded(size_t count) const;
  absl::Status WaitAndTime(size_t run, bool known_to_have_ended);

  Driver& driver_;
  const cl::CommandQueue queue_;
  std::deque<Command> commands_;
  size_t commands_before_tile_ = 0;
  bool unflushed_ = false;
  QueueTimes times_;
  Clock::time_point timed_until_;
};

}  // namespace clserve
