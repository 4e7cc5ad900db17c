#pragma once

#include <condition_variable>
#include <deque>

#include "common/mutex.h"
#include "server/base/clock.h"

namespace clserve {

// Lets the long jobs of one device queue their tiles in rotation, a few at a time. All of them make
// progress, and a short job finds only a few tiles ahead of it on the device. Thread-safe.
class Turns {
 public:
  // A turn that has lasted `longest_turn` goes to the next job, though its holder runs on. That
  // holder may be compiling, or waiting for a lock that a job without a turn holds.
  Turns(size_t turns_at_once, Clock::duration longest_turn)
      : turns_at_once_(turns_at_once), longest_turn_(longest_turn) {}

  // Ends the turn of `job`, if it has one, and blocks until its next. Any address can name a job.
  void AwaitNext(const void* job);
  // The job has ended.
  void Leave(const void* job);

 private:
  struct Turn {
    const void* job;
    Clock::time_point expires;
  };

  void EndTurn(const void* job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t turns_at_once_;
  const Clock::duration longest_turn_;
  Mutex mutex_;
  std::condition_variable changed_;
  // Both have the oldest first.
  std::deque<Turn> current_ ABSL_GUARDED_BY(mutex_);
  std::deque<const void*> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
