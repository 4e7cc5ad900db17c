#include "reference/knn.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace clserve::reference {
namespace {

// The sum of a[j] * b[j], in `count` interleaved chains that are then added in pairs.
template <typename Real>
Real OrderedProducts(std::span<const Real> a, std::span<const Real> b, size_t count) {
  std::array<Real, 16> chains{};
  for (size_t j = 0; j < a.size(); ++j) {
    Real& chain = chains[j & (count - 1)];
    chain = std::fma(a[j], b[j], chain);
  }
  for (size_t left = count / 2; left > 0; left /= 2) {
    for (size_t c = 0; c < left; ++c) chains[c] = chains[2 * c] + chains[2 * c + 1];
  }
  return chains[0];
}

template <typename Real>
void ScaleToUnitLength(std::span<Real> row) {
  double largest = 0;
  for (const Real value : row) largest = std::max<double>(largest, std::abs(value));
  std::vector<double> scaled(row.begin(), row.end());
  for (double& value : scaled) value = std::ldexp(value, -std::ilogb(largest));
  const double length = std::sqrt(OrderedProducts<double>(scaled, scaled, 16));
  for (size_t j = 0; j < row.size(); ++j) row[j] = static_cast<Real>(scaled[j] / length);
}

template <typename Real>
std::vector<Real> SearchedValues(const Tensor& tensor, Metric metric) {
  std::vector<Real> values;
  VisitDataType(tensor.spec.dtype, [&]<typename T>(T /*zero*/) {
    using Exact = std::conditional_t<std::is_same_v<T, Half>, double, T>;
    for (const T value : tensor.As<T>()) {
      values.push_back(static_cast<Real>(static_cast<Exact>(value)));
    }
  });
  if (metric == Metric::kCosine) {
    const size_t d = tensor.spec.shape[1];
    for (size_t at = 0; at < values.size(); at += d) ScaleToUnitLength<Real>({&values[at], d});
  }
  return values;
}

// What rounding each value of `tensor` to Real leaves out.
template <typename Real>
std::vector<double> Remainders(const Tensor& tensor) {
  static_assert(std::numeric_limits<long double>::digits >= 64, "it must hold every int64");
  std::vector<double> remainders;
  VisitDataType(tensor.spec.dtype, [&]<typename T>(T /*zero*/) {
    using Exact = std::conditional_t<std::is_same_v<T, Half>, double, T>;
    for (const T value : tensor.As<T>()) {
      const auto exact = static_cast<Exact>(value);
      remainders.push_back(static_cast<long double>(exact) - static_cast<Real>(exact));
    }
  });
  return remainders;
}

template <typename Real>
Real ReportedDistance(Real key, Metric metric) {
  switch (metric) {
    case Metric::kEuclidean:
      return std::sqrt(key);
    case Metric::kCosine:
      return std::min<Real>(key / 2, 2);
    case Metric::kInnerProduct:
      return 0 - key;
    default:
      break;
  }
  return key;
}

template <typename Real>
Neighbours ScanAndSort(const Tensor& points, const Tensor& queries, const KnnOptions& options,
                       Metric metric) {
  const std::vector<Real> point_values = SearchedValues<Real>(points, metric);
  const std::vector<Real> query_values = SearchedValues<Real>(queries, metric);
  const std::vector<double> remainders = metric == Metric::kCosine
                                             ? std::vector<double>(query_values.size())
                                             : Remainders<Real>(queries);
  const int64_t n = points.spec.shape[0];
  const int64_t m = queries.spec.shape[0];
  const size_t d = points.spec.shape[1];
  const size_t chains = d <= 32 ? 1 : 16;

  std::vector<int64_t> indices;
  std::vector<Real> distances;
  std::vector<std::pair<Real, int64_t>> keys(n);
  std::vector<Real> difference(d);
  for (int64_t i = 0; i < m; ++i) {
    const std::span<const Real> query(&query_values[i * d], d);
    for (int64_t row = 0; row < n; ++row) {
      const std::span<const Real> point(&point_values[row * d], d);
      if (metric == Metric::kInnerProduct) {
        keys[row] = {-OrderedProducts(query, point, chains), row};
      } else {
        for (size_t j = 0; j < d; ++j) {
          const double of_rounded = static_cast<double>(query[j]) - point[j];
          difference[j] = static_cast<Real>(of_rounded + remainders[i * d + j]);
        }
        keys[row] = {OrderedProducts<Real>(difference, difference, chains), row};
      }
    }
    const int64_t found = std::min(options.k, n);
    std::partial_sort(keys.begin(), keys.begin() + found, keys.end());
    for (const auto& [key, row] : std::span(keys).first(found)) {
      const Real distance = ReportedDistance(key, metric);
      if (options.max_distance && distance > *options.max_distance) break;
      indices.push_back(row);
      distances.push_back(distance);
    }
    constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
    indices.resize((i + 1) * options.k, -1);
    distances.resize(indices.size(), metric == Metric::kInnerProduct ? -kInfinity : kInfinity);
  }
  return {Tensor::Of({m, options.k}, std::move(indices)),
          Tensor::Of({m, options.k}, std::move(distances))};
}

}  // namespace

Neighbours Knn(const Tensor& points, const Tensor& queries, const KnnOptions& options,
               Metric metric) {
  if (points.spec.dtype == DataType::kFloat32 || SizeOf(points.spec.dtype) <= 2) {
    return ScanAndSort<float>(points, queries, options, metric);
  }
  return ScanAndSort<double>(points, queries, options, metric);
}

}  // namespace clserve::reference
