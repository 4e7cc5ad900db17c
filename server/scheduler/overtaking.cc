#include "server/scheduler/overtaking.h"

#include "server/opencl/command_queue.h"

namespace clserve {

void Overtaking::Enter(Line line) {
  const MutexLock lock(mutex_);
  ++(IsShort(line) ? short_jobs_ : longer_jobs_);
  if (short_jobs_ > 0 && longer_jobs_ > 0) brief_until_ = Clock::now() + rule_.memory;
}

void Overtaking::Leave(Line line) {
  const MutexLock lock(mutex_);
  if (!IsShort(line)) {
    --longer_jobs_;
  } else if (--short_jobs_ == 0) {
    short_jobs_ended_.notify_all();
  }
}

void Overtaking::GiveWay() {
  const auto end = Clock::now() + rule_.longest_pause;
  MutexLock lock(mutex_);
  while (short_jobs_ > 0) {
    if (!lock.WaitUntil(short_jobs_ended_, end)) return;
  }
}

double Overtaking::TileSeconds() const {
  const MutexLock lock(mutex_);
  return Clock::now() < brief_until_ ? rule_.brief_tile.count() : kTileSeconds;
}

}  // namespace clserve
