// Checks the values of points and queries on a device, and brings them into the form that is
// measured.
#pragma once

#include <atomic>

#include "kernels/knn/findings.h"
#include "server/opencl/command_queue.h"
#include "server/ops/knn/task.h"

namespace clserve::knn {

// What the checks have found so far about the magnitudes of a segment's values.
struct ValueSizes {
  std::atomic<bool> any_nonzero = false;
  // Whether any value is large enough that its square keeps its precision.
  std::atomic<bool> any_sizeable = false;
};

// Whether the metric squares or multiplies values without rescaling them first. Its sums can then
// overflow or vanish long before the values do.
bool SquaresGivenValues(const Space& space);

// If the metric has parameters, fills the task's `exact_queries` from its `queries`, which must not
// have been rounded.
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

  // The same for a page of queries. If they are many and need no change, it waits for their check
  // in place of copying them, and returns `source` itself.
  absl::StatusOr<Rows> PreparePage(CommandQueue& queue, const Buffer& source, int64_t first,
                                   int64_t count);

  // Has the queue read what Prepare has found when it next finishes. If the caller waits for the
  // queue for another reason, Check then has nothing left to wait for.
  void RequestFindings(CommandQueue& queue);

  // Fails if a row of the last Prepare is bad, and names the first. Only the first call for those
  // rows waits for the queue.
  absl::Status Check(CommandQueue& queue);

  // Fills the task's `exact_queries`, if it needs them. Its queries must be those that were last
  // prepared, from `source`. If their type can have residuals, this checks them, and so waits for
  // the queue.
  absl::Status MakeCoordinates(CommandQueue& queue, const Buffer& source, SearchTask& task);

 private:
  Preparer(const Space& space, DataType given, ValueSizes* sizes)
      : space_(space), given_(given), sizes_(sizes) {}

  // A program that reads the given type as SOURCE, and writes the search type as REAL.
  Program MakeProgram(std::string file) const;
  Program ConvertProgram(const DeviceFacts& facts) const;
  // Queues the work of Prepare. Without a `target` it only checks.
  absl::Status Start(CommandQueue& queue, const Buffer& source, int64_t first, int64_t count,
                     const Buffer& target);
  // Checks the values and, unless `target` is null, copies them to it in the search type.
  absl::Status Convert(CommandQueue& queue, const Buffer& source, int64_t count,
                       const Buffer& target, const Buffer& findings) const;
  absl::Status ConvertAndTransform(CommandQueue& queue, const Buffer& source, int64_t count,
                                   const Buffer& target, const Buffer& findings) const;

  const Space space_;
  const DataType given_;
  // Null for queries.
  ValueSizes* const sizes_;
  // The number that errors give to the first row of the last Prepare.
  int64_t first_ = 0;
  // The findings of the last Prepare. They start on the device in `unread_`, RequestFindings sends
  // them to `arriving_`, and Check moves them to `found_`.
  Buffer unread_;
  Bytes arriving_;
  Findings found_{};
};

}  // namespace clserve::knn
