#pragma once

#include <chrono>
#include <map>
#include <string>

#include "clserve/v1/labels.pb.h"
#include "common/index_rows.h"
#include "common/mutex.h"

namespace clserve::client_internal {

// The generation that this client's latest change gave each name, so that it reads its own changes
// through any replica. Each is kept only until every replica has long since seen it. Thread-safe.
class Generations {
 public:
  // The oldest generation that a read of `name` may see, or 0 if any will do.
  uint64_t MinGeneration(const std::string& name) const;

  // Records a change. `before` is what MinGeneration gave before the change was sent. If another
  // thread has recorded a change since then, the higher generation is kept. Otherwise this one is,
  // even if it is lower: restoring a backup takes an index's generations back.
  void Note(const std::string& name, uint64_t generation, uint64_t before);

  // Sets the `freshness` of a request that reads the index `name`, unless any generation will do.
  template <typename Request>
  void Encode(const std::string& name, Freshness wanted, Request& request) const {
    if (wanted.at_generation != 0) {
      request.mutable_freshness()->set_at_generation(wanted.at_generation);
    } else {
      wanted.min_generation = std::max(wanted.min_generation, MinGeneration(name));
    }
    if (wanted.min_generation != 0) {
      request.mutable_freshness()->set_min_generation(wanted.min_generation);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    uint64_t generation = 0;
    Clock::time_point expiry;

    uint64_t MinGenerationAt(Clock::time_point now) const { return now < expiry ? generation : 0; }
  };

  mutable Mutex mutex_;
  std::map<std::string, Entry> latest_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point next_sweep_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve::client_internal
