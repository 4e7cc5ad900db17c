#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

namespace clserve::load {

// Counts durations in a few kilobytes, however many there are.
class LatencyHistogram {
 public:
  void Add(std::chrono::nanoseconds latency);
  void Merge(const LatencyHistogram& other);

  // The least duration that `percent` of them do not exceed, too high by under 1%. Like the two
  // below, it is in milliseconds, and 0 when there are none.
  double Percentile(double percent) const;
  double Mean() const;
  double Max() const;

  int64_t count() const { return count_; }

 private:
  std::vector<int64_t> buckets_;
  int64_t count_ = 0;
  double sum_nanoseconds_ = 0;
  uint64_t max_nanoseconds_ = 0;
};

}  // namespace clserve::load
