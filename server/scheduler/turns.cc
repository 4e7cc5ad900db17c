#include "server/scheduler/turns.h"

namespace clserve {

void Turns::AwaitNext(const void* job) {
  MutexLock lock(mutex_);
  EndTurn(job);
  waiting_.push_back(job);
  while (waiting_.front() != job) lock.Wait(changed_);
  while (current_.size() >= turns_at_once_) {
    if (Clock::now() >= current_.front().expires) {
      current_.pop_front();
    } else {
      lock.WaitUntil(changed_, current_.front().expires);
    }
  }
  waiting_.pop_front();
  current_.push_back({job, Clock::now() + longest_turn_});
  changed_.notify_all();
}

void Turns::Leave(const void* job) {
  const MutexLock lock(mutex_);
  EndTurn(job);
}

void Turns::EndTurn(const void* job) {
  std::erase_if(current_, [job](const Turn& turn) { return turn.job == job; });
  changed_.notify_all();
}

}  // namespace clserve
