#pragma once

#include "server/labels/key_set.h"
#include "server/labels/row_set.h"
#include "server/opencl/command_queue.h"

namespace clserve::knn {

// Some of a number of points, as a bit for each on the device. kernels/knn/eligible.cl reads it.
// Unless they say so, the methods do not wait for the queue.
struct Bitmap {
  // A bitmap has room for a multiple of this many points.
  static constexpr int64_t kPadding = 64;

  // So many points reach the device faster as a list than as a bitmap. A small bitmap takes only
  // one command, which no list beats.
  static int64_t MostWorthListing(int64_t points) { return points < 1 << 18 ? 0 : points / 512; }

  // The first point is row `first` of `rows`.
  static absl::StatusOr<Bitmap> Upload(CommandQueue& queue, const RowSet& rows, int64_t first,
                                       int64_t points);
  // The points whose key is `wanted`. `keys` are uint32 or uint64, and are padded as the bits are.
  static absl::StatusOr<Bitmap> OfKeys(CommandQueue& queue, const Buffer& keys, DataType type,
                                       const KeySet& wanted, int64_t points);

  // The other must have as many points.
  absl::StatusOr<Bitmap> And(CommandQueue& queue, const Bitmap& other) const;
  absl::StatusOr<Bitmap> Or(CommandQueue& queue, const Bitmap& other) const;
  absl::StatusOr<Bitmap> Complement(CommandQueue& queue) const;
  // A copy in which the bits of `which` are inverted.
  absl::StatusOr<Bitmap> Toggled(CommandQueue& queue, std::vector<uint32_t> which) const;
  // The bits of `count` points: the uint32 numbers in `which`, or if that is null, those from
  // `first` on.
  absl::StatusOr<Bitmap> Picked(CommandQueue& queue, const Buffer& which, int64_t first,
                                int64_t count) const;

  // How many points are in the set. Waits for the queue.
  absl::StatusOr<int64_t> Count(CommandQueue& queue) const;
  // The uint32 numbers of those points, in order. `count` says how many there are.
  absl::StatusOr<Buffer> List(CommandQueue& queue, int64_t count) const;

  size_t bytes() const { return bits.size(); }

  Buffer bits;
  int64_t points = 0;
};

}  // namespace clserve::knn
