#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>

#include "client/load/results.h"
#include "client/load/workload.h"

namespace clserve::load {

// How a test that is running talks to the program.
struct Observer {
  // Called a few times a second with the run so far.
  std::function<void(const Measurement& so_far, bool warming_up)> on_progress;
  // Once this is set, no more requests are sent.
  const std::atomic<bool>* stop = nullptr;

  bool stopped() const { return stop != nullptr && *stop; }
};

// Sends a workload's requests, one thread for each that may be in flight.
class Generator {
 public:
  // Both must outlive this.
  Generator(const Workload& workload, const Observer& observer)
      : workload_(workload), observer_(observer) {}

  // The result leaves out the warm-up, except for its checked and wrong answers.
  Measurement Measure(const Load& load, Seconds warm_up, Seconds duration);

 private:
  using Clock = std::chrono::steady_clock;
  class Schedule;
  struct Worker {
    Random random;
    // By operation. An answer is checked when its operation has a whole check owing.
    std::vector<double> checks_owed;

    // Guards the rest against the thread that reports progress.
    std::mutex mutex;
    std::vector<Tally> tallies;
    Clock::time_point last_answer;
  };

  Measurement RunPhase(const Load& load, Seconds duration, bool warming_up);
  void Work(size_t worker, Schedule& schedule);
  void Send(const Workload::Choice& choice, Clock::time_point due);
  Measurement Gather(const Load& load, Clock::time_point start, Clock::time_point end);

  const Workload& workload_;
  const Observer& observer_;
  std::deque<Worker> workers_;
};

}  // namespace clserve::load
