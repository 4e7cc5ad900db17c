#pragma once

#include "server/opencl/command_queue.h"
#include "server/ops/knn/copies.h"
#include "server/ops/knn/frame.h"

namespace clserve::knn {

// Of a Progress in kernels/knn/candidates.cl.
inline constexpr size_t kProgressBytes = 128;

// Consecutive queries of a task that go through the rounds together.
struct Pass {
  int64_t first = 0;
  int64_t count = 0;
  Buffer encoded;
  Buffer progress;
  Buffer lists;
};

// A shuffled, low-precision copy of points, which quickly rules most of them out.
class Filter {
 public:
  // Waits for the queue.
  static absl::StatusOr<Filter> Build(CommandQueue& queue, const Rows& points,
                                      const FilterFormat& format, const Frame& frame);

  // A fine filter, changed to rule out the points that have at least `k` earlier copies as well.
  absl::StatusOr<Filter> WithoutSurplus(CommandQueue& queue, const Copies& copies, int64_t k) const;

  const Tolerance& tolerance() const { return tolerance_; }

  // The buffers for `count` queries with lists of `capacity`.
  absl::StatusOr<Pass> AllocatePass(CommandQueue& queue, int64_t count, int64_t capacity) const;
  absl::Status EncodeQueries(CommandQueue& queue, const Rows& queries, const Pass& pass) const;

  // Adds to the pass's lists, of `capacity` each, the positions in [begin, end) that pass.
  absl::Status Sweep(CommandQueue& queue, const Pass& pass, int64_t begin, int64_t end,
                     int64_t capacity) const;

 private:
  Filter(const Space& space, const FilterFormat& format) : space_(space), format_(format) {}
  Program EncodeProgram() const;

  Space space_;
  FilterFormat format_;
  Tolerance tolerance_;
  Buffer centre_;
  Buffer encoded_;
  Buffer offsets_;
};

}  // namespace clserve::knn
