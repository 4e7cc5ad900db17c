// From the bins that a request names to the rule that the kernels apply.
#pragma once

#include <cstdint>
#include <variant>

#include "absl/status/statusor.h"
#include "common/bytes.h"
#include "common/options.h"

namespace clserve::histogram {

// For all the histograms of a request together.
inline constexpr int64_t kMaxBins = int64_t{1} << 24;
// Below, above and NaN.
inline constexpr int64_t kUncountedSlots = 3;

using Binning = std::variant<IntegerBins, RealBins, Edges>;

// The request's bins, or the default ones, if they are valid for `histograms` histograms of `type`.
absl::StatusOr<Binning> CheckBinning(decltype(HistogramOptions::binning) requested, DataType type,
                                     int64_t histograms);

int64_t BinCount(const Binning& binning);

// A bound or an edge from its two parts on the wire, if RemainderOf could have given them.
absl::StatusOr<ExactNumber> WithRemainder(double nearest, double remainder,
                                          absl::string_view field);

// The least and greatest finite values of some data.
struct Extremes {
  ExactNumber least = 0;
  ExactNumber greatest = 1;
};

// The edges of real bins for elements of `type`, with `data` for the bounds that `bins` leaves out.
// They are those of numpy.histogram, unless float64 would round a bound or the elements near it.
// Then each inner edge is the first integer of its bin, and neighbouring edges may be equal.
absl::StatusOr<Edges> RealEdges(const RealBins& bins, DataType type, Extremes data);

// False if RealEdges gives no remainders, whatever the data.
bool MayHaveRemainders(const RealBins& bins, DataType type);

// The inner edges as a complete binary tree: the root is at 1, and the children of i at 2i and
// 2i + 1. The nodes of one level lie together, so searches side by side touch few cache lines.
// The nodes are rounded up to the kernel's type Comparable, which holds every value of `type`, so
// that no comparison with such a value changes.
Bytes SearchTree(const Edges& edges, DataType type);

// The twin of the struct in kernels/histogram/rule.cl.
struct Rule {
  enum Kind : uint32_t {
    kInteger,
    // Edge i is i * step + low, and (edge - low) * scale is nearer to i than to any other integer.
    kUniform,
    // Any edges. The kernel descends their SearchTree.
    kTree,
    // For 64-bit integers: edge i is least + i * (greatest - least) / bins, rounded up.
    kUniformInteger,
  };

  static Rule Of(const IntegerBins& bins, DataType type);
  static Rule Of(const Edges& edges, DataType type);

  // Whether every value of `type` falls in a bin.
  bool Covers(DataType type) const;

  Kind kind = kInteger;
  uint32_t bins = 0;

  // kInteger. The values of the type from `begin` up to `end` are in a bin, and their distance from
  // `offset` is right modulo 2^32. bins / range is whole + fraction / 2^64, rounded up. The excess,
  // times a distance below 2^32, is less than 1 / range, so it never reaches the next bin.
  int64_t begin = 0;
  int64_t end = 0;
  uint32_t offset = 0;
  uint32_t whole = 0;
  uint64_t fraction = 0;

  // The others. The least and the greatest float64 from the first edge to the last.
  double low = 0;
  double high = 0;
  // The same in float32.
  float float_low = 0;
  float float_high = 0;
  // The same in the input's type, as bits, if that is a 64-bit integer.
  uint64_t least = 0;
  uint64_t greatest = 0;
  // The width of a bin, and its inverse.
  double step = 0;
  double scale = 0;
  // The last bin that a value can be in, and the slots of values under the least and over the
  // greatest. They are unusual only where edges lie outside a 64-bit integer type.
  uint32_t last_bin = 0;
  uint32_t slot_under = 0;
  uint32_t slot_over = 0;
};

}  // namespace clserve::histogram
