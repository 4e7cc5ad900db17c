#pragma once

#include <atomic>

#include "kernels/knn/findings.h"
#include "server/opencl/command_queue.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

// What checking has seen of the sizes of a segment's values so far.
struct ValueSizes {
  std::atomic<bool> any_nonzero = false;
  // Whether any is large enough to square.
  std::atomic<bool> any_sizeable = false;
};

// The refusal of points that are not all zeros, yet of which none is large enough to square.
absl::Status TooSmallToTellApart(const Space& space);

// Turns points or queries into prepared rows, some at a time, and checks their values.
class Preparer {
 public:
  // Points keep their type if the metric allows, and their sizes are noted in `sizes`.
  static Preparer ForPoints(const Space& space, DataType given, ValueSizes& sizes) {
    return {space, given, &sizes};
  }
  // Queries become a copy in the search type. Bad values become zeros there, so the copy may be
  // searched before it is checked.
  static Preparer ForQueries(const Space& space, DataType given) { return {space, given, nullptr}; }

  // Queues the work on `count` rows in `source`. Errors number them from `first`.
  absl::StatusOr<Rows> Prepare(CommandQueue& queue, const Buffer& source, int64_t first,
                               int64_t count);

  // Lets Check answer without a wait of its own, after any other.
  absl::Status QueueCheck(CommandQueue& queue);

  // Fails if the last rows have a bad one, and names it. Waits for the queue unless it has answered
  // for these rows before.
  absl::Status Check(CommandQueue& queue);

  // Checks the last queries, which are `count` rows in `source`. If preparing rounded any of their
  // values, returns them all with their residuals, as in kernels/knn/distance.cl; otherwise null.
  absl::StatusOr<Buffer> ExactIfRounded(CommandQueue& queue, const Buffer& source, int64_t count);

 private:
  Preparer(const Space& space, DataType given, ValueSizes* sizes)
      : space_(space), given_(given), sizes_(sizes) {}

  Program ConvertProgram() const;

  const Space space_;
  const DataType given_;
  // Null for queries.
  ValueSizes* const sizes_;
  int64_t first_ = 0;
  // The last rows' findings move from the first of these to the second, and when they are checked
  // to the third.
  Buffer unread_;
  Bytes arriving_;
  Findings found_{};
};

}  // namespace clserve::knn
