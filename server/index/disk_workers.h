#pragma once

#include <atomic>
#include <memory>

#include "absl/container/flat_hash_set.h"
#include "common/mutex.h"
#include "server/base/interrupt.h"
#include "server/base/task.h"

namespace clserve {

// The threads that block on the data directory, and the calls that wait for them. A waiting call
// holds no thread, and leaves once it is cancelled or past its deadline even if the disk never
// answers. Work may therefore outlive its call, and must own all that it uses. Thread-safe.
class DiskWorkers {
 public:
  // Each kind has threads of its own, so that the long ones cannot hold up the short.
  enum class Kind { kLookUp, kLoad, kWrite, kCompact };

  // A call that is waiting.
  class Waiter {
   public:
    explicit Waiter(Interrupt interrupt) : interrupt_(std::move(interrupt)) {}
    // OK while the call still wants the work. Otherwise this gives the error of the call's
    // interrupt, or CANCELLED once the call has stopped waiting.
    absl::Status CheckWanted() ABSL_LOCKS_EXCLUDED(mutex_);

   private:
    friend class DiskWorkers;
    // Resumes the call on this thread, unless that has been done.
    void Resume(absl::Status status) ABSL_LOCKS_EXCLUDED(mutex_);

    Mutex mutex_;
    // Null once the call is resumed, since it may refer to the call.
    Interrupt interrupt_ ABSL_GUARDED_BY(mutex_);
    Signal<absl::Status> resumed_;
  };
  using WaiterPtr = std::shared_ptr<Waiter>;

  // Waits for the work that is under way, which sees `CheckRunning` fail.
  ~DiskWorkers() { stopping_ = true; }

  // Runs `work` on a thread of this kind, unless the call has stopped waiting by the time one is
  // free. `work` is given an interrupt that fails once the call no longer wants it.
  Task<> Run(Kind kind, std::function<absl::Status(const Interrupt&)> work, Interrupt interrupt);
  // The same for work that gives a value.
  template <typename T>
  Task<absl::StatusOr<T>> Get(Kind kind, std::function<absl::StatusOr<T>(const Interrupt&)> work,
                              Interrupt interrupt) {
    const auto result = std::make_shared<absl::StatusOr<T>>();
    const auto store = [result, work = std::move(work)](const Interrupt& wanted) {
      *result = work(wanted);
      return result->status();
    };
    CO_RETURN_IF_ERROR(co_await Run(kind, store, std::move(interrupt)));
    co_return std::move(*result);
  }

  // These three are for work that several calls share. Post starts the work, each call awaits Wait
  // with a waiter of its own, and the work ends each wait with Wake.
  void Post(Kind kind, std::function<void()> work);
  Task<> Wait(WaiterPtr waiter);
  void Wake(WaiterPtr waiter, absl::Status status);

  // Wakes the calls that are cancelled or past their deadlines. Call it often. Never blocks.
  void DismissUnwanted();
  // An error once the server is stopping.
  absl::Status CheckRunning() const;

 private:
  static constexpr size_t kThreadsOfEachKind = 32;
  static constexpr size_t kCompactionThreads = 8;

  std::atomic<bool> stopping_ = false;
  Mutex mutex_;
  absl::flat_hash_set<WaiterPtr> waiters_ ABSL_GUARDED_BY(mutex_);
  // Each pool is destroyed before those that its work posts to.
  ThreadPool wakers_{kThreadsOfEachKind};
  ThreadPool compactions_{kCompactionThreads};
  ThreadPool writes_{kThreadsOfEachKind};
  ThreadPool loads_{kThreadsOfEachKind};
  ThreadPool look_ups_{kThreadsOfEachKind};
};

}  // namespace clserve
