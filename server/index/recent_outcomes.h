#pragma once

#include <deque>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/base/clock.h"
#include "server/base/mutex.h"

namespace clserve {

// What requests did to unnamed indexes, so that a retry can report it. Such indexes end with their
// server, so memory is enough. An outcome is kept for an hour, unless very many follow it.
// Thread-safe.
class RecentOutcomes {
 public:
  // `request` tells one request from all others, and `handle` is the index that it was about.
  void Record(std::string request, std::string handle);
  std::optional<std::string> Find(const std::string& request) const;

 private:
  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, std::string> handles_ ABSL_GUARDED_BY(mutex_);
  // The requests, oldest first, and when they were recorded.
  std::deque<std::pair<std::string, Clock::time_point>> order_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
