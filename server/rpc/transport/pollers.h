#pragma once

#include <grpcpp/completion_queue.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "server/base/clock.h"

namespace clserve {

// The threads that take gRPC's events, each a Signal<bool>, and resume the calls that await them.
//
// gRPC passes the network from one waiting thread to the next at every event, and in a virtual
// machine those wake-ups can cost more than a small call. So one thread serves alone for as long as
// it keeps up, and the others wait outside gRPC until they are rallied.
class Pollers {
 public:
  explicit Pollers(grpc::CompletionQueue& queue);
  // Shuts the queue down and drains it.
  ~Pollers();

  // To be told whenever the number of calls in progress changes. Thread-safe.
  void CountCalls(size_t calls);

 private:
  // Has at least `threads` poll for the next few milliseconds.
  void Rally(int threads);
  void Poll();
  void RestUntilWanted();
  // Rallies more threads when those that poll are overrun or held up by calls, and ends rallies.
  void Watch();

  grpc::CompletionQueue& queue_;
  const int pollers_;
  // How long a lone thread looks for its next event before it sleeps.
  const Clock::duration spin_;

  std::mutex mutex_;
  std::condition_variable wanted_more_;
  std::atomic<int> wanted_ = 1;
  std::atomic<int> polling_ = pollers_;
  std::atomic<Clock::time_point> rally_ends_;
  std::atomic<bool> crowded_ = false;
  std::atomic<bool> stopping_ = false;

  // For Watch: the threads asleep in gRPC, and what has happened since it last looked.
  std::atomic<int> asleep_ = 0;
  std::atomic<bool> was_idle_ = false;
  std::atomic<bool> had_event_ = false;

  std::vector<std::jthread> threads_;
};

}  // namespace clserve
