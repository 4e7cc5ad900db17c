#pragma once

#include <atomic>

#include "kernels/knn/findings.h"
#include "server/opencl/command_queue.h"
#include "server/ops/knn/task.h"

namespace clserve::knn {

// What checking has seen of the sizes of a segment's values so far.
struct ValueSizes {
  std::atomic<bool> any_nonzero = false;
  // Whether any is large enough to square.
  std::atomic<bool> any_sizeable = false;
};

// Whether sums are of the squares or products of values of the size that was given, which can
// overflow or vanish long before the values do.
bool SquaresGivenValues(const Space& space);

// Gives a task its `exact_queries` if the metric has parameters. Its `queries` must be exact.
absl::Status AddParameters(CommandQueue& queue, SearchTask& task);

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

  // Gives `task` its `exact_queries`, if it needs any. Its queries are the last that were prepared,
  // from `source`. If their type can have residuals, this checks them and so waits for the queue.
  absl::Status MakeCoordinates(CommandQueue& queue, const Buffer& source, SearchTask& task);

 private:
  Preparer(const Space& space, DataType given, ValueSizes* sizes)
      : space_(space), given_(given), sizes_(sizes) {}

  // One that reads the given type and writes the search type.
  Program MakeProgram(std::string file) const;
  // Checks the values and, unless `target` is null, copies them to it in the search type.
  absl::Status Convert(CommandQueue& queue, const Buffer& source, int64_t count,
                       const Buffer& target, const Buffer& findings) const;
  absl::Status ConvertAndTransform(CommandQueue& queue, const Buffer& source, int64_t count,
                                   const Buffer& target, const Buffer& findings) const;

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
