#pragma once

#include <array>
#include <condition_variable>
#include <list>
#include <thread>

#include "common/mutex.h"
#include "server/base/thread_pool.h"
#include "server/scheduler/job.h"
#include "server/scheduler/merge_rows.h"
#include "server/scheduler/overtaking.h"
#include "server/scheduler/running_jobs.h"
#include "server/scheduler/turns.h"

namespace clserve {

// The jobs of one device. A job waits in the line for its length, with no thread, until that line
// has a place and the job's memory can be reserved. Jobs that fit pass those that do not. The
// device interleaves the commands of the jobs that run. Thread-safe.
class JobQueue {
 public:
  struct Ticket {
    Job* job;
    std::function<void(absl::Status)> done;
    JobCost cost;
    // The queues of other devices that may take a part of the job.
    std::vector<JobQueue*> other_queues;
  };

  // All queues share `running_on_caller`, so that at most one of the callers' threads is held up.
  JobQueue(Device& device, size_t max_waiting, std::atomic_flag& running_on_caller);
  // Every ticket's `done` must have been called before this.
  ~JobQueue();

  Device& device() const { return device_; }

  // Calls `done` once, from any thread. A tiny or short job that finds its line idle runs before
  // this returns, since waking a worker would take as long as the job.
  void Submit(Ticket ticket);
  // Fails the waiting jobs that nobody wants any more.
  void DropUnwanted();

  size_t waiting() const;
  // The sum of the estimated times of all jobs that wait or run.
  double backlog_seconds() const;

 private:
  struct Entry : RunningJobs::Candidate {
    Job* job;
    std::function<void(absl::Status)> done;
    std::vector<JobQueue*> other_queues;
    MergeTerms merge;
    Clock::time_point arrived;
    // Whether its line has had a place for it while its memory did not fit. Later jobs must then
    // not keep it waiting for ever.
    bool starved = false;
    absl::Status status;
  };
  using Entries = std::list<Entry>;

  // Jobs that run together, in one place of their line and under one reservation.
  struct Batch {
    Entries entries;
    RunningJobs::Position started;
  };

  // The first job of the line that may start now, or the end.
  Entries::iterator FindStartable(Line line) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The starved job that came first, or null.
  const Entry* OldestStarved() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Starts the first job that may start, with those that can run with it.
  std::optional<Batch> TryStartBatch(Line line) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Moves a job from its line to the end of `target`.
  void TakeFromLine(Entries::iterator entry, Entries& target) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Wakes a worker of each line where a job may start, except for the line `awake`.
  void WakeWorkers(std::optional<Line> awake = {}) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void Work(Line line) ABSL_LOCKS_EXCLUDED(mutex_);
  // Runs the batch, gives up its place and its memory, and replies.
  void RunBatch(Batch batch, bool on_worker) ABSL_LOCKS_EXCLUDED(mutex_);
  // Sets the status of each entry.
  void Execute(std::span<Entry* const> entries, Reservation& reservation);

  Device& device_;
  const size_t max_waiting_;
  std::atomic_flag& running_on_caller_;
  Turns long_turns_;
  Overtaking overtaking_;

  mutable Mutex mutex_;
  std::array<Entries, kLines.size()> waiting_ ABSL_GUARDED_BY(mutex_);
  std::array<std::condition_variable, kLines.size()> startable_;
  RunningJobs running_ ABSL_GUARDED_BY(mutex_);
  size_t starved_count_ ABSL_GUARDED_BY(mutex_) = 0;
  double backlog_seconds_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  // A reply costs as much as a tiny job, so a worker with more to do hands its replies over.
  ThreadPool repliers_{8};
  std::vector<std::jthread> workers_;
};

}  // namespace clserve
