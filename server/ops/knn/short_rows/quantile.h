#pragma once

#include <algorithm>
#include <vector>

namespace clserve::knn {

// The value that `fraction` of `values` lie below. Unlike a mean, it is not moved by outliers. This
// reorders `values`, which must not be empty.
template <typename Real>
Real QuantileOf(std::vector<Real>& values, double fraction) {
  const auto place = values.begin() + static_cast<size_t>(fraction * (values.size() - 1));
  std::nth_element(values.begin(), place, values.end());
  return *place;
}

// The median of each coordinate of `rows`, which lie end to end.
template <typename Real>
std::vector<Real> MediansOf(const std::vector<Real>& rows, size_t d) {
  std::vector<Real> medians(d);
  std::vector<Real> column(rows.size() / d);
  for (size_t j = 0; j < d; ++j) {
    for (size_t i = 0; i < column.size(); ++i) column[i] = rows[i * d + j];
    medians[j] = QuantileOf(column, 0.5);
  }
  return medians;
}

}  // namespace clserve::knn
