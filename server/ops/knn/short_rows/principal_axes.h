// Finds the principal axes of a sample of rows on the host, and tries short rows on it. A sample is
// rows of `d` coordinates, end to end.
#pragma once

#include <span>
#include <vector>

#include "server/ops/knn/short_rows/axes.h"

namespace clserve::knn {

// About how many directions the rows spread in: `d` for normal data. Some dozens of rows will do.
double DirectionsFilled(const std::vector<double>& sample, int64_t d);

// Makes Axes of `directions`, and measures how far those are from orthonormal. Each is a row as
// long as `centre`, and their number is one less than a multiple of kWidthStep.
Axes AxesAlong(std::vector<double> centre, const std::vector<double>& directions);

// What decides the pass rate of a screen of short rows.
struct ShortScreen {
  int64_t width = 0;
  // How far its error bound reaches beyond a query's bound, as a fraction of
  // PrincipalAxes::length().
  double blur = 0;
};

class PrincipalAxes {
 public:
  // The fewest rows that a sample may have.
  static constexpr int64_t kLeastSample = 512;
  // This many rows of the sample are left out when the axes are found, and serve as trial queries.
  static constexpr int64_t kProbes = 64;

  // `of_products` says whether the screen is for inner products or for distances.
  PrincipalAxes(std::vector<double> sample, int64_t d, bool of_products);

  // Few rows are farther than this from the centre. It is 0 if nearly all are at the centre.
  double length() const { return length_; }

  // The inflation of each of `screens`, which come in order of width, at a bound that has `share`
  // of all the points within it.
  std::vector<double> Inflations(std::span<const ShortScreen> screens, double share) const;

  // Axes that span the same space as the first `width` - 1 principal ones.
  Axes Leading(int64_t width) const;
  // Those principal axes themselves, along which boxes fit the points best.
  Axes Unmixed(int64_t width) const;

 private:
  int64_t d_;
  bool of_products_;
  std::vector<double> centre_;
  double length_ = 0;
  // [d, d]: an axis in each row, from the one with the most variance.
  std::vector<float> axes_;
  // [d, rows]: the sample along those axes, in units of `length_`.
  std::vector<float> rotated_;
};

}  // namespace clserve::knn
