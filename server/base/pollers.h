#pragma once

#include <atomic>
#include <condition_variable>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/host_limits.h"
#include "common/mutex.h"
#include "server/base/clock.h"

namespace clserve {

// gRPC's completion queue, or a test's. Thread-safe.
class EventQueue {
 public:
  struct Event {
    // A Signal<bool>, which is to be set to `ok`.
    void* tag = nullptr;
    bool ok = false;
  };

  virtual ~EventQueue() = default;
  // Calls `first`, then puts the next event in `event`. If there is none, it waits or leaves
  // `event` alone. False once the queue has been shut down and is empty.
  virtual bool Next(absl::FunctionRef<void()> first, bool wait, Event& event) = 0;
  virtual void Shutdown() = 0;
};

// The threads that take a queue's events, and resume the calls that await them.
//
// gRPC passes the network from one waiting thread to the next at every event, and in a virtual
// machine those wake-ups can cost more than a small call. So one thread serves alone for as long as
// it keeps up, and the others are parked outside the queue until they are needed.
class Pollers {
 public:
  // If `spins`, a lone thread looks for its next event for a while before it sleeps.
  explicit Pollers(EventQueue& queue, int cores = HostCoreLimit(), bool spins = HasCoresToSpin());
  // Shuts the queue down and drains it.
  ~Pollers();

  // Call this whenever the number of calls in progress changes. Thread-safe.
  void CountCalls(size_t calls);

 private:
  // Makes at least this many threads poll, for the next few milliseconds.
  void ScaleUp(int threads);
  void Poll();
  void ParkUntilWanted();
  // Scales up when the threads that poll are overrun or held up by calls, and down again later.
  void Supervise();

  EventQueue& queue_;
  const int thread_count_;
  const Clock::duration spin_;

  // The counts below are read without this mutex, but a change that a parked thread waits for is
  // made under it.
  Mutex mutex_;
  std::condition_variable wanted_more_;
  std::atomic<int> wanted_ = 1;
  std::atomic<int> polling_ = thread_count_;
  std::atomic<Clock::time_point> scale_down_after_;
  std::atomic<bool> many_calls_ = false;
  std::atomic<bool> stopping_ = false;

  // For Supervise: the threads asleep in the queue, and what has happened since it last looked.
  std::atomic<int> asleep_ = 0;
  std::atomic<bool> was_idle_ = false;
  std::atomic<bool> had_event_ = false;

  std::vector<std::jthread> threads_;
};

}  // namespace clserve
