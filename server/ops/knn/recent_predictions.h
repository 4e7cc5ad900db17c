#pragma once

#include <map>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "common/mutex.h"

namespace clserve::knn {

// Remembers predicted times by what they depend on. A prediction plans a whole search, which is a
// noticeable part of a short one, and short searches come in long runs of one shape. Thread-safe.
template <typename... Arguments>
class RecentPredictions {
 public:
  // Returns `predict()`, which must always give the same for the same `arguments`.
  double Get(const std::tuple<Arguments...>& arguments, absl::FunctionRef<double()> predict) {
    MutexLock lock(mutex_);
    if (const auto known = seconds_.find(arguments); known != seconds_.end()) return known->second;
    lock.Unlock();
    const double seconds = predict();
    lock.Lock();
    if (seconds_.size() == kMostRemembered) seconds_.clear();
    return seconds_[arguments] = seconds;
  }

 private:
  static constexpr size_t kMostRemembered = 64;

  Mutex mutex_;
  std::map<std::tuple<Arguments...>, double> seconds_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clserve::knn
