// A short row has a row's coordinates along a few axes, and then the length of the rest of it. Two
// short rows are no farther apart than their rows, and their product is no smaller, so a screen or
// a tree of short rows loses no neighbour. On the principal axes of real data, it lets few others
// pass.
#pragma once

#include <vector>

#include "server/opencl/command_queue.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

// The width of a short row is a multiple of this.
inline constexpr int64_t kWidthStep = 8;
// The proof in docs/internals/brute-force.md holds up to this many coordinates and this error.
inline constexpr int64_t kMaxShortenedCoordinates = 1024;
inline constexpr double kMaxAxesError = 0x1p-10;

// The space of the short rows that have `width` coordinates.
inline Space ShortSpace(Space space, int64_t width) {
  space.d = width;
  return space;
}

// For rows of d coordinates. Both arrays are padded with zeros, as if 4 divided d.
struct Axes {
  static size_t BytesFor(int64_t d, int64_t width) {
    return RoundUp(d, 4) * (width + 1) * sizeof(double);
  }

  // The number of coordinates in a short row: one more than the number of axes.
  int64_t width = 0;
  // [d]: what is subtracted from each row first. Zeros for inner products.
  std::vector<double> centre;
  // [d, width]: an axis in each column but the last, which is zeros.
  std::vector<double> basis;
  // A computed short row differs from one on perfectly orthogonal axes by at most this share of its
  // length.
  double error = 0;
};

// Holds Axes on a device, and makes short rows with them.
class RowShortener {
 public:
  static absl::StatusOr<RowShortener> Upload(CommandQueue& queue, const Axes& axes);

  double error() const { return error_; }
  size_t bytes() const { return centre_.size() + basis_.size(); }

  // Shortens `count` of `rows`, from row `first` on, into `target`, in the search type.
  absl::StatusOr<Rows> Shorten(CommandQueue& queue, const Rows& rows, int64_t first, int64_t count,
                               const Buffer& target) const;
  // Shortens them all, into a new buffer.
  absl::StatusOr<Rows> Shorten(CommandQueue& queue, const Rows& rows) const;

 private:
  int64_t width_ = 0;
  double error_ = 0;
  Buffer centre_;
  Buffer basis_;
};

}  // namespace clserve::knn
