#pragma once

#include <condition_variable>
#include <mutex>

namespace clserve {

// Holds up the threads that pass it while it is closed.
class Gate {
 public:
  void Close() { Set(false); }
  void Open() { Set(true); }

  void Pass() {
    std::unique_lock lock(mutex_);
    ++waiting_;
    changed_.wait(lock, [this] { return open_; });
    --waiting_;
  }

  int waiting() const {
    const std::lock_guard lock(mutex_);
    return waiting_;
  }

 private:
  void Set(bool open) {
    const std::lock_guard lock(mutex_);
    open_ = open;
    changed_.notify_all();
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  bool open_ = true;
  int waiting_ = 0;
};

}  // namespace clserve
