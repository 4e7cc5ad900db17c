// The parameters of each operation, as clients set them and the server validates them. The
// numbers of the enums are those of the wire; docs/api.md gives the rules.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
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

struct HistogramOptions {
  std::variant<std::monostate, IntegerBins, RealBins, Edges> binning;
  std::vector<int> per_axis;
};

enum class Rounding { kToNearestEven = 1, kToNearestUp, kToZero };
enum class Overflow { kSaturate = 1, kWrap };

struct MultiplyOptions {
  double scale = 1;
  Overflow overflow = Overflow::kSaturate;
  Rounding rounding = Rounding::kToNearestEven;
  std::optional<DataType> output_dtype;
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

enum class Metric { kEuclidean = 1, kSquaredEuclidean, kCosine, kInnerProduct };
enum class Algorithm { kAuto = 0, kBruteForce, kKdTree };
enum class Splitting { kLongestBox = 1, kCyclic };

// A Metric that knows whether it was given or is the default, which is Euclidean. Replacing an
// index changes its metric only to one that was given.
class MetricChoice {
 public:
  constexpr MetricChoice() = default;
  // NOLINTBEGIN(google-explicit-constructor): it stands wherever a Metric does.
  constexpr MetricChoice(Metric metric) : metric_(metric), given_(true) {}
  constexpr operator Metric() const { return metric_; }
  // NOLINTEND(google-explicit-constructor)
  // Casts to a number, or to the wire's enum, as a Metric does.
  template <typename T>
  requires std::is_scalar_v<T>
  constexpr explicit operator T() const { return static_cast<T>(metric_); }

  constexpr bool given() const { return given_; }

 private:
  Metric metric_ = Metric::kEuclidean;
  bool given_ = false;
};

struct IndexOptions {
  MetricChoice metric;
  Algorithm algorithm = Algorithm::kAuto;
  Splitting splitting = Splitting::kLongestBox;
  // At most one of these two. 0 is the server's choice.
  int leaf_size = 0;
  int tree_depth = 0;

  bool operator==(const IndexOptions&) const = default;
};

struct KnnOptions {
  int64_t k = 1;
  std::optional<double> max_distance;
  // Empty, or the name of each coordinate. If both sides have names, they are matched by them.
  std::vector<std::string> query_columns;
  // Only for a search of points. An index keeps the names that it was made with.
  std::vector<std::string> point_columns;
};

}  // namespace clserve
