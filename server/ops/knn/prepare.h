#pragma once

#include "server/opencl/command_queue.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

enum class Role { kPoints, kQueries };

// Whether rows of `given` type are searched as they are.
inline bool NeedsNoConversion(const Space& space, DataType given) {
  return given == space.type && space.metric != Metric::kCosine;
}

// Turns the points or the queries of a call into prepared rows, a piece at a time.
class Preparer {
 public:
  Preparer(const Space& space, DataType given, Role role)
      : space_(space), given_(given), role_(role) {}

  // Queues the work on `count` rows in `source`, which start at row `first` of the whole. Queries
  // may be searched at once, since bad values are replaced; points only after Check.
  absl::StatusOr<Rows> Prepare(CommandQueue& queue, const Buffer& source, int64_t first,
                               int64_t count);

  // Lets Check answer without a wait of its own, after any other.
  absl::Status QueueCheck(CommandQueue& queue);

  // Fails if the last piece has a bad row, and names it. Waits for the queue unless it has answered
  // for this piece before.
  absl::Status Check(CommandQueue& queue);

  // Fails if all the pieces checked so far are too small to tell apart.
  absl::Status CheckSizeable() const;

 private:
  const Space space_;
  const DataType given_;
  const Role role_;
  int64_t first_ = 0;
  // The last piece's findings move from the first of these to the second, until they are checked.
  Buffer unread_;
  Bytes findings_;
  bool any_nonzero_ = false;
  bool any_sizeable_ = false;
};

}  // namespace clserve::knn
