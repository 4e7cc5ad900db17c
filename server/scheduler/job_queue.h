#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "server/base/thread_pool.h"
#include "server/opencl/device.h"
#include "server/scheduler/job.h"
#include "server/scheduler/merge_rows.h"

namespace clserve {

// The jobs of one device. Jobs of four lengths wait apart and have their own places to run, so
// no kind starves another; the device interleaves their commands. Thread-safe.
class JobQueue {
 public:
  struct Ticket {
    Job* job;
    std::function<void(absl::Status)> done;
    double estimated_seconds = 0;
    // Other devices that the job may use.
    std::vector<Device*> helpers;
  };

  // All queues share `running_on_caller`, so that at most one of the callers' threads is held up.
  JobQueue(Device& device, size_t max_waiting, std::atomic_flag& running_on_caller);
  // Every ticket must be done.
  ~JobQueue();

  Device& device() const { return device_; }

  // Calls `done` once, from any thread. A short job that finds its line idle runs before this
  // returns, since waking a worker would take as long as the job.
  void Submit(Ticket ticket);
  // Fails the waiting jobs that nobody wants any more.
  void DropUnwanted();

  // How many jobs of this length run at once.
  size_t places(double estimated_seconds) const;
  size_t waiting() const;
  // The estimates of all jobs that wait or run.
  double backlog_seconds() const;

 private:
  // What may run beside a job. Each time it runs out of memory, it is tried again with less.
  enum class Company { kAny, kShorterJobs, kNone };

  struct Entry : Ticket {
    MergeTerms merge;
    Clock::time_point arrived;
    Company company = Company::kAny;
    absl::Status status;
  };
  using Batch = std::list<Entry>;

  // The jobs of one kind.
  struct Line {
    size_t places = 0;
    size_t running = 0;
    // Jobs that wait or run with Company::kShorterJobs. The line has one place meanwhile.
    size_t exclusive = 0;
    Batch waiting;
    std::condition_variable startable;
  };

  void SetCompany(Line& line, Entry& entry, Company company);
  bool CanStart(const Line& line) const;
  // Medium or long.
  bool IsLengthy(const Line& line) const;
  bool LengthyJobRuns() const;
  // The first waiting job, and those that can run with it.
  Batch TakeBatch(Line& line);
  void Work(Line& line);
  // Takes one of the line's places, and runs the batch with `lock` released.
  void RunBatch(Line& line, Batch batch, std::unique_lock<std::mutex> lock, bool on_worker);
  void Execute(std::span<Entry* const> entries);
  void WakeWorkers();

  Device& device_;
  const size_t max_waiting_;
  std::atomic_flag& running_on_caller_;
  mutable std::mutex mutex_;
  std::array<Line, 4> lines_;
  // Jobs that wait or run with Company::kNone. Once the lengthy ones have ended, no other starts.
  size_t alone_ = 0;
  size_t running_ = 0;
  double backlog_seconds_ = 0;
  bool stopping_ = false;
  // A reply costs as much as a tiny job, so a worker with more to do hands its replies over.
  ThreadPool repliers_{8};
  std::vector<std::jthread> workers_;
};

}  // namespace clserve
