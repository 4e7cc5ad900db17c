#include "client/load/latency.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace clserve::load {
namespace {

// A bucket is a duration's leading bit and this many more, like a small floating-point number.
constexpr int kFractionBits = 7;
constexpr double kNanosecondsPerMillisecond = 1e6;

size_t BucketOf(uint64_t nanoseconds) {
  const int dropped =
      std::max<int>(std::bit_width(nanoseconds), kFractionBits + 1) - kFractionBits - 1;
  return (static_cast<size_t>(dropped) << kFractionBits) + (nanoseconds >> dropped);
}

uint64_t LargestIn(size_t bucket) {
  const size_t dropped = std::max<size_t>(bucket >> kFractionBits, 1) - 1;
  return ((bucket - (dropped << kFractionBits) + 1) << dropped) - 1;
}

}  // namespace

void LatencyHistogram::Add(std::chrono::nanoseconds latency) {
  const uint64_t nanoseconds = std::max<int64_t>(latency.count(), 0);
  const size_t bucket = BucketOf(nanoseconds);
  if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
  ++buckets_[bucket];
  ++count_;
  sum_nanoseconds_ += nanoseconds;
  max_nanoseconds_ = std::max(max_nanoseconds_, nanoseconds);
}

void LatencyHistogram::Merge(const LatencyHistogram& other) {
  buckets_.resize(std::max(buckets_.size(), other.buckets_.size()));
  for (size_t i = 0; i < other.buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
  count_ += other.count_;
  sum_nanoseconds_ += other.sum_nanoseconds_;
  max_nanoseconds_ = std::max(max_nanoseconds_, other.max_nanoseconds_);
}

double LatencyHistogram::Percentile(double percent) const {
  // 99.9% of 1,000 is 999, though 99.9 has no exact double.
  const double rank = std::max(1.0, std::ceil(percent / 100 * count_ - 1e-6));
  int64_t seen = 0;
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    seen += buckets_[bucket];
    if (seen >= rank) {
      return std::min(LargestIn(bucket), max_nanoseconds_) / kNanosecondsPerMillisecond;
    }
  }
  return 0;
}

double LatencyHistogram::Mean() const {
  return count_ == 0 ? 0 : sum_nanoseconds_ / count_ / kNanosecondsPerMillisecond;
}

double LatencyHistogram::Max() const { return max_nanoseconds_ / kNanosecondsPerMillisecond; }

}  // namespace clserve::load
