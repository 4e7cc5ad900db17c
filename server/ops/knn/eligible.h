#pragma once

#include "server/labels/row_set.h"
#include "server/opencl/command_queue.h"

namespace clserve::knn {

// The points that may be neighbours, when some are deleted or left out by a filter.
struct Eligible {
  // Uploads the bitmap for `points` consecutive points, of which the first is row `first` of
  // `rows`.
  static absl::StatusOr<Eligible> Upload(CommandQueue& queue, RowSet rows, int64_t first,
                                         int64_t points) {
    ASSIGN_OR_RETURN(Buffer bits, queue.Upload(rows.Words(first, points)));
    const int64_t count = rows.CountIn(first, points);
    return Eligible{std::move(bits), points, count, std::move(rows), first};
  }

  // The same set for only `length` of the points, after the first `skipped`.
  absl::StatusOr<Eligible> UploadPiece(CommandQueue& queue, int64_t skipped, int64_t length) const {
    return Upload(queue, rows, first + skipped, length);
  }

  int64_t excluded() const { return points - count; }
  double share() const { return static_cast<double>(count) / static_cast<double>(points); }
  size_t bytes() const { return bits.size(); }

  // A bit for each point, on the device, as kernels/knn/eligible.cl reads it.
  Buffer bits;
  // The number of points, and of those that are eligible.
  int64_t points = 0;
  int64_t count = 0;
  // The same set on the host, in which the first point is row `first`.
  RowSet rows;
  int64_t first = 0;
};

}  // namespace clserve::knn
