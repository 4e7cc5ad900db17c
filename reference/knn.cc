#include "reference/knn.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "kernels/knn/metrics/elementary.h"

namespace clserve::reference {
namespace {

// A value exactly as it was given.
using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64, "it must hold every int64");

// Takes `terms` steps, in `count` interleaved chains that are then joined in pairs.
template <typename Real>
Real InChains(size_t terms, size_t count, auto step, auto join) {
  std::array<Real, 16> chains{};
  for (size_t j = 0; j < terms; ++j) chains[j & (count - 1)] = step(chains[j & (count - 1)], j);
  for (size_t left = count / 2; left > 0; left /= 2) {
    for (size_t c = 0; c < left; ++c) chains[c] = join(chains[2 * c], chains[2 * c + 1]);
  }
  return chains[0];
}

template <typename Real>
Real OrderedProducts(std::span<const Real> a, std::span<const Real> b, size_t count) {
  const auto step = [&](Real sum, size_t j) { return std::fma(a[j], b[j], sum); };
  return InChains<Real>(a.size(), count, step, std::plus());
}

template <typename Real>
void ScaleToUnitLength(std::vector<Exact>& row) {
  double largest = 0;
  std::vector<double> scaled;
  for (const Exact value : row) {
    largest = std::max(largest, std::abs(scaled.emplace_back(static_cast<Real>(value))));
  }
  for (double& value : scaled) value = std::ldexp(value, -std::ilogb(largest));
  const double length = std::sqrt(OrderedProducts<double>(scaled, scaled, 16));
  for (size_t j = 0; j < row.size(); ++j) row[j] = static_cast<Real>(scaled[j] / length);
}

std::vector<Exact> OnUnitSphere(const std::vector<Exact>& row, bool degrees) {
  const knn::SineAndCosine north = knn::SinCos(static_cast<double>(row[0]), degrees);
  const knn::SineAndCosine east = knn::SinCos(static_cast<double>(row[1]), degrees);
  return {north.cosine * east.cosine, north.cosine * east.sine, north.sine};
}

// One metric in one search type.
template <typename Real>
class Measure {
 public:
  // A row as it is measured: each value rounded to Real, and what that leaves out.
  struct Row {
    std::vector<Real> values;
    std::vector<double> remainders;
  };

  explicit Measure(const IndexOptions& index)
      : index_(index), metric_(index.metric), p_(index.p.value_or(2)) {
    if (metric_ != Metric::kMinkowski) return;
    if (p_ == 1) metric_ = Metric::kManhattan;
    if (p_ == 2) metric_ = Metric::kEuclidean;
    if (p_ >= 0x1p60) metric_ = Metric::kChebyshev;
  }

  std::vector<Row> RowsOf(const Tensor& tensor) const {
    const size_t d = tensor.spec.shape[1];
    std::vector<Row> rows;
    VisitDataType(tensor.spec.dtype, [&]<typename T>(T /*zero*/) {
      using Widened = std::conditional_t<std::is_same_v<T, Half>, double, T>;
      std::vector<Exact> given;
      for (const T value : tensor.As<T>()) {
        given.push_back(static_cast<Widened>(value));
        if (given.size() == d) rows.push_back(Transformed(std::exchange(given, {})));
      }
    });
    return rows;
  }

  // What neighbours are ordered by.
  Real Sum(const Row& query, const Row& point) {
    const size_t d = query.values.size();
    const size_t chains = d <= 32 ? 1 : 16;
    if (metric_ == Metric::kInnerProduct) {
      return -OrderedProducts<Real>(query.values, point.values, chains);
    }
    sizes_.resize(d);
    for (size_t j = 0; j < d; ++j) sizes_[j] = Difference(query, point.values[j], j);
    const auto joined_by = [&](auto join) {
      return InChains<Real>(
          d, chains, [&](Real sum, size_t j) { return join(sum, sizes_[j]); }, join);
    };
    switch (metric_) {
      case Metric::kManhattan:
      case Metric::kHamming:
        return joined_by(std::plus());
      case Metric::kChebyshev:
        return std::ranges::max(sizes_);
      case Metric::kMinkowski:
        return joined_by(
            [&](Real a, Real b) { return static_cast<Real>(knn::JoinNorms(a, b, p_)); });
      default:
        return OrderedProducts<Real>(sizes_, sizes_, chains);
    }
  }

  Real Distance(Real sum) const {
    switch (metric_) {
      case Metric::kEuclidean:
        return std::sqrt(sum);
      case Metric::kCosine:
        return std::min<Real>(sum / 2, 2);
      case Metric::kInnerProduct:
        return 0 - sum;
      case Metric::kHaversine:
        return 2 * knn::Asin(std::min<double>(std::sqrt(sum) / 2, 1)) *
               (index_.degrees ? DEGREES_PER_RADIAN : 1);
      default:
        return sum;
    }
  }

 private:
  // 0 for an open axis.
  double LengthOf(size_t axis) const {
    return index_.box.empty() ? 0 : index_.box[axis % index_.box.size()];
  }

  Row Transformed(std::vector<Exact> given) const {
    if (metric_ == Metric::kCosine) ScaleToUnitLength<Real>(given);
    if (metric_ == Metric::kHaversine) given = OnUnitSphere(given, index_.degrees);
    Row row;
    for (size_t j = 0; j < given.size(); ++j) {
      Exact value = given[j];
      if (const Exact length = LengthOf(j); length > 0) {
        value = std::fmod(value, length);
        if (std::abs(value) > length / 2) value -= std::copysign(length, value);
      }
      row.values.push_back(static_cast<Real>(value));
      row.remainders.push_back(static_cast<double>(value - row.values.back()));
    }
    return row;
  }

  // Its size along one axis.
  Real Difference(const Row& query, Real point, size_t axis) const {
    const double rounded = query.values[axis];
    const double remainder = query.remainders[axis];
    if (metric_ == Metric::kHamming) {
      return std::popcount(static_cast<unsigned>(rounded) ^ static_cast<unsigned>(point));
    }
    if (metric_ != Metric::kMinkowski && !is_periodic_) {
      return std::abs(static_cast<Real>((rounded - point) + remainder));
    }
    const double value = rounded + remainder;
    const Real direct = std::abs(static_cast<Real>(value - point));
    const double half = LengthOf(axis) / 2;
    if (half == 0) return direct;
    return std::min(direct, static_cast<Real>(half - std::abs(value)) +
                                (static_cast<Real>(half) - std::abs(point)));
  }

  const IndexOptions& index_;
  const bool is_periodic_ = std::ranges::any_of(index_.box, [](double side) { return side > 0; });
  Metric metric_;
  const double p_;
  std::vector<Real> sizes_;
};

template <typename Real>
Neighbours ScanAndSort(const Tensor& points, const Tensor& queries, const KnnOptions& options,
                       const IndexOptions& index) {
  Measure<Real> measure(index);
  const auto point_rows = measure.RowsOf(points);
  const auto query_rows = measure.RowsOf(queries);
  const int64_t n = points.spec.shape[0];
  const int64_t m = queries.spec.shape[0];

  std::vector<int64_t> indices;
  std::vector<Real> distances;
  std::vector<std::pair<Real, int64_t>> keys(n);
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t row = 0; row < n; ++row)
      keys[row] = {measure.Sum(query_rows[i], point_rows[row]), row};
    const int64_t found = std::min(options.k, n);
    std::partial_sort(keys.begin(), keys.begin() + found, keys.end());
    for (const auto& [key, row] : std::span(keys).first(found)) {
      const Real distance = measure.Distance(key);
      if (options.max_distance && distance > *options.max_distance) break;
      indices.push_back(row);
      distances.push_back(distance);
    }
    constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
    indices.resize((i + 1) * options.k, -1);
    distances.resize(indices.size(),
                     index.metric == Metric::kInnerProduct ? -kInfinity : kInfinity);
  }
  return {Tensor::Of({m, options.k}, std::move(indices)),
          Tensor::Of({m, options.k}, std::move(distances))};
}

bool IsSearchedInFloat32(DataType given, const IndexOptions& index) {
  const auto needs_float64 = [](double length) {
    return length != 0 &&
           (length < 2 * FLT_MIN || length > FLT_MAX || static_cast<float>(length) != length);
  };
  return (given == DataType::kFloat32 || SizeOf(given) <= 2) &&
         index.metric != Metric::kHaversine && std::ranges::none_of(index.box, needs_float64);
}

}  // namespace

Neighbours Knn(const Tensor& points, const Tensor& queries, const KnnOptions& options,
               const IndexOptions& index) {
  if (IsSearchedInFloat32(points.spec.dtype, index)) {
    return ScanAndSort<float>(points, queries, options, index);
  }
  return ScanAndSort<double>(points, queries, options, index);
}

}  // namespace clserve::reference
