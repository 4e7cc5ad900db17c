#pragma once

#include <limits>

#include "server/opencl/command_queue.h"
#include "server/ops/histogram/binning.h"

namespace clserve::histogram {

// The elements of a buffer from number `first` on.
struct Elements {
  Buffer buffer;
  int64_t first = 0;
};

// Finds the least and the greatest finite element of an input, a piece at a time.
class ExtremesFinder {
 public:
  ExtremesFinder(CommandQueue& queue, DataType type) : queue_(queue), type_(type) {}

  // Takes in `count` values, from 1 to 2^30, except those that a mask leaves out. Without a mask,
  // `values.first` must be a multiple of 16. Waits for the queue.
  absl::Status Include(const Elements& values, int64_t count, const Elements& mask = {});

  // 0 and 1 if no finite element was included.
  Extremes found() const { return least_ > greatest_ ? Extremes{} : Extremes{least_, greatest_}; }

  // The most device memory that Include takes.
  static size_t MostBytes(const DeviceFacts& facts);

 private:
  // Widest is the type of that name in kernels/histogram/extremes.cl.
  template <typename Widest>
  absl::Status IncludePairs(const Buffer& pairs, int64_t groups);

  CommandQueue& queue_;
  DataType type_;
  ExactNumber least_ = std::numeric_limits<ExactNumber>::infinity();
  ExactNumber greatest_ = -std::numeric_limits<ExactNumber>::infinity();
};

}  // namespace clserve::histogram
