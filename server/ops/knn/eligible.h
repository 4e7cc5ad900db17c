#pragma once

#include <atomic>

#include "server/ops/knn/bitmap.h"

namespace clserve::knn {

// The points that may be neighbours, when some are deleted or left out by a filter.
struct Eligible : Bitmap {
  // The first of the `points` is row `first` of `rows`.
  static absl::StatusOr<Eligible> OfRows(CommandQueue& queue, const RowSet& rows, int64_t first,
                                         int64_t points) {
    ASSIGN_OR_RETURN(Bitmap bitmap, Upload(queue, rows, first, points));
    return Eligible{std::move(bitmap), rows.CountIn(first, points)};
  }
  // Waits for the queue.
  static absl::StatusOr<Eligible> Counting(CommandQueue& queue, absl::StatusOr<Bitmap> bitmap) {
    RETURN_IF_ERROR(bitmap.status());
    ASSIGN_OR_RETURN(const int64_t count, bitmap->Count(queue));
    return Eligible{*std::move(bitmap), count};
  }

  // The same set for only `length` of the points, after the first `skipped`. May wait for the
  // queue.
  absl::StatusOr<Eligible> Piece(CommandQueue& queue, int64_t skipped, int64_t length) const {
    return length == points ? *this : Counting(queue, Picked(queue, {}, skipped, length));
  }

  static uint64_t NewIdentity() {
    static std::atomic<uint64_t> next = 0;
    return next++;
  }

  int64_t excluded() const { return points - count; }
  double share() const { return static_cast<double>(count) / static_cast<double>(points); }

  // How many of the points are eligible.
  int64_t count = 0;
  // Equal only for copies of one set.
  uint64_t identity = NewIdentity();
};

using EligiblePtr = std::shared_ptr<const Eligible>;

}  // namespace clserve::knn
