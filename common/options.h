// The parameters of indexes and searches, as clients set them and the server validates them. The
// numbers of the enums are those of the wire; docs/reference/knn.md gives the rules.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "common/data_type.h"

namespace clserve {

enum class Metric {
  kEuclidean = 1,
  kSquaredEuclidean,
  kCosine,
  kInnerProduct,
  kManhattan,
  kChebyshev,
  kMinkowski,
  kHaversine,
  kHamming,
};
inline constexpr Metric kLastMetric = Metric::kHamming;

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
  // Only for Minkowski: from 1 to infinity. Unset is 2.
  std::optional<double> p = {};
  // Only for haversine: whether coordinates and distances are in degrees rather than radians.
  bool degrees = false;
  // The lengths of a periodic box: none, one for all axes, or one for each. 0 leaves an axis open.
  std::vector<double> box = {};
  // Divide the rows among devices and servers even if one device could hold them all.
  bool spread = false;

  bool operator==(const IndexOptions&) const = default;
};

struct KnnOptions {
  int64_t k = 1;
  std::optional<double> max_distance;
  // Empty, or the name of each coordinate. If both sides have names, they are matched by them.
  std::vector<std::string> query_columns;
  // Only for a search of points. An index keeps the names that it was made with.
  std::vector<std::string> point_columns;
  // Also return what the neighbours are ordered by, with which results can be merged exactly.
  bool return_sums = false;
};

}  // namespace clserve
