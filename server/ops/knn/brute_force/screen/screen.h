#pragma once

#include "kernels/knn/brute_force/screen/progress.h"
#include "server/ops/knn/brute_force/screen/copies.h"
#include "server/ops/knn/brute_force/screen/frame.h"
#include "server/ops/knn/brute_force/screen/sweep_launch.h"
#include "server/ops/knn/task.h"

namespace clserve::knn {

// Consecutive queries of a task that go through the rounds together.
struct Pass {
  int64_t first = 0;
  int64_t count = 0;
  // Null unless the screen has short rows.
  Buffer shortened;
  Buffer encoded;
  Buffer progress;
  Buffer lists;
  // The scores of what is listed. Null unless the rounds defer candidates.
  Buffer scores;
};

// A pass with only the progress of `count` queries, and their lists of `capacity`.
absl::StatusOr<Pass> AllocateLists(CommandQueue& queue, int64_t count, int64_t capacity);

// A shuffled, low-precision copy of points, or of their short rows, which quickly rules most of
// them out.
class Screen {
 public:
  // Waits for the queue. Points that are not on the device are streamed through it, and checked.
  static absl::StatusOr<Screen> Build(CommandQueue& queue, const Points& points,
                                      const ScreenFormat& format, const Frame& frame);

  // A copy of this screen that also rules out the points that have at least `enough` earlier
  // `copies`, and nearly all that are not `eligible`. Either may be null. It shares the encoded
  // rows.
  absl::StatusOr<Screen> Hiding(CommandQueue& queue, const Eligible* eligible, const Copies* copies,
                                int64_t enough) const;

  const ScreenFormat& format() const { return format_; }
  const Tolerance& tolerance() const { return tolerance_; }
  size_t bytes() const {
    return encoded_.size() + offsets_.size() + moves_.size() +
           (shortener_ ? shortener_->bytes() : 0);
  }

  // The buffers for `count` queries with lists of `capacity`.
  absl::StatusOr<Pass> AllocatePass(CommandQueue& queue, int64_t count, int64_t capacity) const;
  absl::Status EncodeQueries(CommandQueue& queue, const SearchTask& task, const Pass& pass) const;

  // Adds to the pass's lists, of `capacity` each, the positions that pass among those in the slots
  // [begin, end). If both are ends of rounds, those are the positions in that range.
  absl::Status Sweep(CommandQueue& queue, const Pass& pass, int64_t begin, int64_t end,
                     int64_t capacity) const;
  // Fills those lists with some of the best positions below `end`; see PlanScouting.
  absl::Status Scout(CommandQueue& queue, const Pass& pass, int64_t end, int64_t capacity) const;
  // Encodes the pass's queries, and fills those lists from all `count` points in a single sweep. It
  // also clears `tally`, as the first of several rounds does.
  absl::Status SweepOnce(CommandQueue& queue, const SearchTask& task, const Pass& pass,
                         int64_t count, int64_t capacity, const Buffer& tally) const;

 private:
  absl::Status Launch(CommandQueue& queue, const Pass& pass, const SweepLaunch& launch) const;
  Screen(const Space& space, const ScreenFormat& format) : space_(space), format_(format) {}
  Program EncodeProgram(const Rows& rows) const;
  // Encodes `rows`. Without `first` they are all `count` points, and with it a piece of them that
  // starts at that row.
  absl::Status EncodePoints(CommandQueue& queue, const Rows& rows, std::optional<int64_t> first,
                            int64_t count, const Buffer& largest_shift) const;
  // The same for rows that must be shortened first, some at a time.
  absl::Status ShortenAndEncode(CommandQueue& queue, const Rows& rows, int64_t first, int64_t count,
                                const Buffer& largest_shift) const;
  // Sorts the encoded points, which fill this many slots.
  absl::Status SortWindows(CommandQueue& queue, int64_t slots);

  Space space_;
  ScreenFormat format_;
  Tolerance tolerance_;
  std::optional<RowShortener> shortener_;
  Buffer centre_;
  Buffer encoded_;
  Buffer offsets_;
  // Null unless the format is sorted; see kernels/knn/brute_force/screen/slots.cl.
  Buffer moves_;
  bool hides_ = false;
};

}  // namespace clserve::knn
