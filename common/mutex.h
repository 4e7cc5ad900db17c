// A std::mutex with clang's lock annotations, which clang-tidy checks. Abseil's own mutex has them
// too, but ThreadSanitizer reports false races under Debian's build of it.
#pragma once

#include <condition_variable>
#include <mutex>

#include "absl/base/thread_annotations.h"

namespace clserve {

class ABSL_LOCKABLE Mutex {
 public:
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void Unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  friend class MutexLock;
  std::mutex mutex_;
};

// Holds a mutex until it is destroyed, except between Unlock and Lock.
class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex.mutex_) {}
  // NOLINTNEXTLINE(modernize-use-equals-default): the annotation needs a body.
  ~MutexLock() ABSL_UNLOCK_FUNCTION() {}

  void Unlock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock_.lock(); }

  // These release the mutex while they wait, and may wake for no reason. Call them in a loop that
  // tests the condition: the analysis does not know that a lambda would run under the lock.
  void Wait(std::condition_variable& changed) { changed.wait(lock_); }
  // False once `deadline` has passed.
  template <typename TimePoint>
  bool WaitUntil(std::condition_variable& changed, TimePoint deadline) {
    return changed.wait_until(lock_, deadline) == std::cv_status::no_timeout;
  }

 private:
  std::unique_lock<std::mutex> lock_;
};

}  // namespace clserve
