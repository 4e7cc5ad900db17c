#pragma once

#include <condition_variable>

#include "common/mutex.h"
#include "server/base/clock.h"
#include "server/scheduler/lines.h"

namespace clserve {

// Lets the tiny and short jobs of one device pass the longer ones. A device cannot interrupt a
// command, so once a short job has met a longer one, the longer ones cut their work into brief
// tiles, and between those they pause for short jobs. Thread-safe.
class Overtaking {
 public:
  struct Rule {
    Duration brief_tile;
    // This bounds what a stream of short jobs can take from a longer one.
    Duration longest_pause;
    // Tiles stay brief for this long after the last meeting.
    Duration memory;
  };

  explicit Overtaking(const Rule& rule) : rule_(rule) {}

  static bool IsShort(Line line) { return line <= kShortLine; }

  // A job of `line` starts to run, or has ended.
  void Enter(Line line);
  void Leave(Line line);

  // For a longer job: waits until no short job runs, or for the longest pause.
  void GiveWay();
  // For a longer job: how long its next tile should be.
  double TileSeconds() const;

 private:
  const Rule rule_;
  mutable Mutex mutex_;
  std::condition_variable short_jobs_ended_;
  int short_jobs_ ABSL_GUARDED_BY(mutex_) = 0;
  int longer_jobs_ ABSL_GUARDED_BY(mutex_) = 0;
  std::chrono::time_point<Clock, Duration> brief_until_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
