#pragma once

#include <deque>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "common/mutex.h"
#include "server/base/clock.h"

namespace clserve {

// What requests did to unnamed indexes, so that a retry can report it. Such indexes end with their
// server, so memory is enough. An outcome is kept for an hour, unless very many follow it.
// Thread-safe.
class RecentOutcomes {
 public:
  struct Outcome {
    // The index that was created or deleted.
    std::string handle = {};
    bool is_upsert = false;
    // The generation and the rows that the request left the index with, and the other fields of a
    // RowOutcome.
    uint64_t generation = 0;
    int64_t rows = 0;
    int64_t removed_rows = 0;
    int64_t first_number = 0;
  };

  // `request` tells one request from all others.
  void Record(std::string request, Outcome outcome);
  std::optional<Outcome> Find(const std::string& request) const;
  // FAILED_PRECONDITION if the outcome of a request of this age may have been forgotten.
  absl::Status CheckRemembers(Duration age) const;

 private:
  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, Outcome> outcomes_ ABSL_GUARDED_BY(mutex_);
  // The requests, oldest first, and when they were recorded.
  std::deque<std::pair<std::string, Clock::time_point>> order_ ABSL_GUARDED_BY(mutex_);
  // When the newest of the outcomes that have been forgotten was recorded.
  std::optional<Clock::time_point> forgotten_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
