#pragma once

#include <optional>
#include <vector>

#include "kernels/knn/brute_force/screen/tolerance.h"
#include "server/opencl/device_facts.h"
#include "server/ops/knn/space.h"

namespace clserve::knn {

// Beyond this the error bound is not proved, and every point is measured.
inline constexpr int64_t kMaxScreenedCoordinates = 1 << 16;
// A sweep starts at a multiple of this many positions.
inline constexpr int64_t kScreenBlock = 64;
// Rows of up to this many steps fit the registers of a warp.
inline constexpr int64_t kMaxHeldSteps = 8;

// How a screen's copy is laid out on a device; see kernels/knn/brute_force/screen/layout.cl.
struct ScreenFormat {
  // Float16 on tensor cores, and otherwise float32. Bits are kept as they are, in uint32.
  static ScreenFormat Fine(const DeviceFacts& facts, const Space& space);
  // Int8 on tensor cores, and otherwise int16. It lets more points pass, and on some data nearly
  // all. But it is twice as fast, except on a GPU without tensor cores, and it alone can tell apart
  // the points of a tight cluster. Empty for very long rows, for bits, or if it would take as many
  // steps.
  static std::optional<ScreenFormat> Coarse(const DeviceFacts& facts, const Space& space);
  // The coarse format, if there is one, and the fine one, for rows of `width` coordinates. A width
  // below `space.d` means the short rows of axes.h.
  static std::vector<ScreenFormat> AllOfWidth(const DeviceFacts& facts, const Space& space,
                                              int64_t width);

  bool operator==(const ScreenFormat&) const = default;

  bool coarse() const { return code == DataType::kInt8 || code == DataType::kInt16; }
  bool has_integer_scores() const { return !IsFloat(code); }
  // How many times more points pass than would pass an exact screen, on normal data of about a
  // hundred coordinates. Bits are exact, but their distances are small integers, so many points tie
  // with a bound.
  double typical_inflation() const {
    return code == DataType::kInt8 || code == DataType::kUint32 ? 3 : 1;
  }

  // A point takes its encoded row and its offset, and if it is sorted an entry that says where to.
  size_t BytesPerPoint() const { return row_bytes + (sorted ? 2 : 1) * sizeof(uint32_t); }
  // The first position from `position` on at which a round may end, unless the points end sooner.
  int64_t RoundEndFrom(int64_t position) const;

  // The type that each coordinate is stored in.
  DataType code = DataType::kFloat32;
  // Whether it is for tensor cores.
  bool fragments = false;
  // The steps in the product of two rows, and the bytes of an encoded row. A step takes one word of
  // each row, or eight on tensor cores.
  int64_t steps = 0;
  size_t row_bytes = 0;
  // How many queries are scored together, and the multiple that encoded queries are padded to.
  int64_t query_group = 0;
  int64_t query_panel = 0;
  // The coordinates of a row, and whether it is a short one.
  int64_t width = 0;
  bool shortened = false;
  // Whether the points are sorted by kernels/knn/brute_force/screen/sort_windows.cl.
  bool sorted = false;
};

// How widely some points are scattered, and how near their neighbours are. Each field is 0 if it is
// not known.
struct Extent {
  // Few coordinates are farther than this from the centre.
  double peak = 0;
  // Most points have hundreds of others within this gap in every coordinate, and within this sum.
  double gap = 0;
  double near_sum = 0;
};

// The scale and the error terms of a screen. For distances in integers, `shift` is only a typical
// value, which the caller must raise to the largest that encoding finds. `axes_error` is
// Axes::error, if the rows are short.
Tolerance ToleranceOf(const Space& space, const ScreenFormat& format, const Extent& extent,
                      double axes_error = 0);

}  // namespace clserve::knn
