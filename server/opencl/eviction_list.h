#pragma once

#include <map>
#include <memory>
#include <vector>

#include "common/mutex.h"
#include "server/opencl/evictable.h"

namespace clserve {

// A device's Evictables of one rank, in the order in which to evict them. It keeps none of them
// alive. Thread-safe.
class EvictionList {
 public:
  void Add(const std::shared_ptr<Evictable>& holder);

  // Removes and returns the least recently used holder as of the last Sort, leaving out those that
  // have been used since. Null when none is left. Many evictions can thus share one sort.
  std::shared_ptr<Evictable> Next();
  void Sort();

  std::vector<std::shared_ptr<Evictable>> Holders() const;

 private:
  mutable Mutex mutex_;
  std::map<const Evictable*, std::weak_ptr<Evictable>> holders_ ABSL_GUARDED_BY(mutex_);
  // The entries of destroyed holders are removed when there are more than this many in all.
  size_t purge_threshold_ ABSL_GUARDED_BY(mutex_) = 0;
  // Each holder with its last use at the time of the sort, oldest at the back.
  using Order = std::vector<std::pair<Evictable::Clock::time_point, std::weak_ptr<Evictable>>>;
  Order order_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve
