#pragma once

#include <optional>

#include "server/opencl/device_facts.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

// Beyond this the error bound is not proved, and every point is measured.
inline constexpr int64_t kMaxFilteredCoordinates = 1 << 16;
// A sweep starts at a multiple of this many positions.
inline constexpr int64_t kFilterTile = 64;
// Rows of up to this many steps fit the registers of a warp.
inline constexpr int64_t kMaxHeldSteps = 8;

// How a filter's copy is laid out on a device; see kernels/knn/filter_layout.cl.
struct FilterFormat {
  // Float16 on tensor cores, and otherwise float32.
  static FilterFormat Fine(const DeviceFacts& facts, const Space& space);
  // Int8 on tensor cores and int16 on a CPU: twice as fast, but it lets more points pass, and on
  // some data nearly all. Empty where there is none, or it would take as many steps.
  static std::optional<FilterFormat> Coarse(const DeviceFacts& facts, const Space& space);

  bool coarse() const { return !IsFloat(code); }

  DataType code = DataType::kFloat32;
  // Whether it is for tensor cores.
  bool fragments = false;
  // Steps in one product, and the bytes of a row.
  int64_t steps = 0;
  size_t row_bytes = 0;
  // Queries that are scored together, and that encoded queries are padded to.
  int64_t query_group = 0;
  int64_t query_panel = 0;
};

// As in kernels/knn/error_bound.cl.
struct Tolerance {
  double scale = 1;
  double largest = 0;
  double rounding = 0;
  double shift = 0;
  double accumulation = 0;
  double sum_rounding = 0;
  double sum_underflow = 0;
  uint64_t integers = 0;
};

// `peak` is a size that few coordinates of the centred points exceed, or 0 if none is known. For
// integers, `shift` is only typical: it must be raised to the largest that encoding finds.
Tolerance ToleranceOf(const Space& space, const FilterFormat& format, double peak);

}  // namespace clserve::knn
