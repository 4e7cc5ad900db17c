// The parameters of the operations on arrays, as clients set them and the server validates them.
// The numbers of the enums are those of the wire.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "common/data_type.h"
#include "common/exact_number.h"

namespace clserve {

struct IntegerBins {
  int64_t count = 0;
  int64_t offset = 0;
  int64_t range = 0;
};

struct RealBins {
  int64_t count = 0;
  std::optional<ExactNumber> low;
  std::optional<ExactNumber> high;
  // As in histogram.proto. The C++ client does not send it.
  bool outer_edges_suffice = false;
};

// Write Edges{{0, 0.5, 2}} for doubles, and Edges::Of(numbers) for any that may be 64-bit integers.
struct Edges {
  template <typename Numbers>
  static Edges Of(const Numbers& numbers) {
    Edges edges;
    bool any_remainder = false;
    for (const ExactNumber number : numbers) {
      edges.values.push_back(static_cast<double>(number));
      edges.remainders.push_back(RemainderOf(number));
      any_remainder = any_remainder || edges.remainders.back() != 0;
    }
    if (!any_remainder) edges.remainders.clear();
    return edges;
  }

  ExactNumber operator[](size_t i) const {
    return remainders.empty() ? values[i] : ExactNumber{values[i]} + remainders[i];
  }

  // The double nearest to each edge.
  std::vector<double> values;
  // RemainderOf each edge, or empty if all are 0.
  std::vector<double> remainders{};
};

// Left empty, it is the default for the input's type.
using BinChoice = std::variant<std::monostate, IntegerBins, RealBins, Edges>;

struct HistogramOptions {
  BinChoice binning;
  std::vector<int> per_axis;
};

struct HistogramddOptions {
  // One for each input.
  std::vector<BinChoice> binning;
};

enum class Rounding { kToNearestEven = 1, kToNearestUp, kToZero };
enum class Overflow { kSaturate = 1, kWrap };

struct MultiplyOptions {
  double scale = 1;
  Overflow overflow = Overflow::kSaturate;
  Rounding rounding = Rounding::kToNearestEven;
  std::optional<DataType> output_dtype;
  // The stored integers that stand for 0, in a quantised product.
  int32_t a_zero = 0;
  int32_t b_zero = 0;
  int32_t output_zero = 0;
};

// The options of both a sum and a difference.
struct AddOptions {
  Overflow overflow = Overflow::kSaturate;
  std::optional<DataType> output_dtype;
};

struct TakeOptions {
  // What an index outside the table gives. Without it, such an index is refused.
  std::optional<ExactNumber> fill;
};

enum class Reduction { kSum = 1, kMean, kMin, kMax };

struct ReduceOptions {
  Reduction reduction = Reduction::kSum;
  // Negative counts from the end. Empty means all.
  std::vector<int> axes;
};

struct SliceOptions {
  std::vector<int64_t> begin;
  std::vector<int64_t> end;
  std::vector<int64_t> strides;
  uint64_t begin_mask = 0;
  uint64_t end_mask = 0;
  uint64_t ellipsis_mask = 0;
  uint64_t new_axis_mask = 0;
  uint64_t shrink_axis_mask = 0;
};

}  // namespace clserve
