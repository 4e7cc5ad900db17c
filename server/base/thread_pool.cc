#include "server/base/thread_pool.h"

#include "server/base/log.h"

namespace clserve {

ThreadPool::ThreadPool(size_t max_threads) : max_threads_(max_threads) {
  threads_.emplace_back([this] { Work(); });
}

ThreadPool::~ThreadPool() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void ThreadPool::Post(std::function<void()> task) {
  const MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() <= idle_ || threads_.size() >= max_threads_ || stopping_) {
    changed_.notify_one();
    return;
  }
  // The task is queued and will run, so its owner must not see an exception.
  try {
    threads_.emplace_back([this] { Work(); });
  } catch (const std::exception& error) {
    Log(LogLevel::kDebug, "thread_not_started", {{"error", error.what()}});
  }
}

void ThreadPool::Work() {
  MutexLock lock(mutex_);
  while (true) {
    ++idle_;
    while (!stopping_ && tasks_.empty()) lock.Wait(changed_);
    --idle_;
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.Unlock();
    task();
    task = nullptr;
    lock.Lock();
  }
}

}  // namespace clserve
