#pragma once

#include "server/opencl/lane.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

// Beyond this the error bound is not proved, and every point is measured.
inline constexpr int64_t kMaxFilteredCoordinates = 1 << 16;
// A sweep starts at a multiple of this many positions.
inline constexpr int64_t kFilterTile = 64;
// Of a Progress in kernels/knn/candidates.cl.
inline constexpr size_t kProgressBytes = 32;

// As in kernels/knn/error_bound.cl.
struct Tolerance {
  double scale = 1;
  double rounding = 0;
  double flushing = 0;
  double accumulation = 0;
  double sum_rounding = 0;
  double sum_underflow = 0;
};

// How the filter's copy is laid out on a device; see kernels/knn/filter_layout.cl.
struct FilterFormat {
  static FilterFormat For(const DeviceFacts& facts, const Space& space);

  // Float16 for tensor cores, or else float32.
  bool halves = false;
  // Steps in one product, and the bytes of a row.
  int64_t steps = 0;
  size_t row_bytes = 0;
  // Queries that are scored together, and that encoded queries are padded to.
  int64_t query_group = 0;
  int64_t query_panel = 0;
};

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
  // Waits for a sample of the points.
  static absl::StatusOr<Filter> Build(Lane& lane, const Rows& points);

  const Tolerance& tolerance() const { return tolerance_; }

  // Room for `count` encoded queries.
  absl::StatusOr<Buffer> AllocateQueries(Lane& lane, int64_t count) const;
  absl::Status EncodeQueries(Lane& lane, const Rows& queries, const Pass& pass) const;

  // Adds to the pass's lists, of `capacity` each, the positions in [begin, end) that pass.
  absl::Status Sweep(Lane& lane, const Pass& pass, int64_t begin, int64_t end,
                     int64_t capacity) const;

 private:
  Filter() = default;
  Program EncodeProgram() const;

  Space space_;
  FilterFormat format_;
  Tolerance tolerance_;
  Buffer centre_;
  Buffer encoded_;
  Buffer offsets_;
};

}  // namespace clserve::knn
