#pragma once

#include "server/opencl/buffer.h"
#include "server/ops/knn/space.h"
#include "server/ops/primitives/grids.h"

namespace clserve::knn {

// The type in which a device holds points that were given in another. A Transform is too slow to
// repeat whenever a point is measured, so such rows are held already transformed.
inline DataType HeldType(const Space& space, DataType given) {
  return space.rule().keeps_rows() ? given : space.type;
}

// Prepared rows: a dense [count, d] array on a device, never written again. The values are finite,
// too small for a sum to overflow, and transformed if the metric needs that.
struct Rows {
  Rows(const Space& of_space, int64_t row_count, Buffer buffer)
      : Rows(of_space, row_count, std::move(buffer), of_space.type) {}
  Rows(const Space& of_space, int64_t row_count, Buffer buffer, DataType of_values)
      : space(of_space), count(row_count), values(std::move(buffer)), type(of_values) {}

  size_t row_bytes() const { return space.d * SizeOf(type); }
  size_t bytes() const { return count * row_bytes(); }

  // A program that may include knn/load.cl, to read these rows as points.
  Program MakeProgram(std::string file) const {
    return space.MakeProgram(std::move(file)).DefineType("POINT", type);
  }

  Space space;
  // From 1 to 2^30.
  int64_t count;
  // May be longer than the rows.
  Buffer values;
  // The type of `values`. For queries it is the search type. For points it may be any type that
  // converts to that exactly.
  DataType type;
};

// The grid of a TEAM_KERNEL of kernels/knn/teams.cl, with a team for each of `rows`.
inline Grid TeamGrid(const DeviceFacts& facts, size_t rows) {
  return HasGpuShape(facts) ? Grid{CeilDiv(rows, 16), 256} : Grid{rows, 1};
}

}  // namespace clserve::knn
