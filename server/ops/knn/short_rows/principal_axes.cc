#include "server/ops/knn/short_rows/principal_axes.h"

#include <Eigen/Core>
#include <Eigen/Eigenvalues>
#include <array>
#include <cmath>
#include <numbers>

#include "server/ops/knn/short_rows/quantile.h"

namespace clserve::knn {
namespace {

// Eigen's matrices are stored by columns, so here each row of a sample, and each axis, is a column.
using Eigen::ArrayXf;
using Eigen::ArrayXXf;
using Eigen::Index;
using Eigen::Map;
using Eigen::MatrixXd;
using Eigen::MatrixXf;

// The centre is the median of this many rows.
constexpr int64_t kCentringRows = 255;
// A row is cut to this many times the usual length, so that outliers do not choose the axes.
constexpr double kLongestRow = 4;
// Inflation is measured at the bounds that these ranks in the sample give, and extended from there.
constexpr std::array<Index, 2> kMeasuredRanks = {2, 16};

// The orthonormal matrix of the discrete cosine transform.
MatrixXd CosineTransform(Index size) {
  const auto n = static_cast<double>(size);
  return MatrixXd::NullaryExpr(size, size, [n](Index wave, Index place) {
    const double angle = std::numbers::pi * static_cast<double>(wave * (2 * place + 1)) / (2 * n);
    return std::sqrt((wave == 0 ? 1 : 2) / n) * std::cos(angle);
  });
}

// How far the columns of `axes` are from orthonormal: zeros if they are so exactly.
MatrixXd Skew(const MatrixXd& axes) {
  return axes.transpose() * axes - MatrixXd::Identity(axes.cols(), axes.cols());
}

// Makes Axes of columns that are orthonormal only to the precision of float32.
Axes Straightened(const std::vector<double>& centre, MatrixXd axes) {
  // Each of these Newton-Schulz steps squares the error.
  for (int step = 0; step < 2; ++step) axes -= (0.5 * axes * Skew(axes)).eval();
  return AxesAlong(centre, {axes.data(), axes.data() + axes.size()});
}

// Adds a term to the sum of one row with each point, from one coordinate of them all.
void AddTerms(bool of_products, float of_row, const Eigen::Ref<const ArrayXf>& of_points,
              ArrayXf& sums) {
  if (of_products) {
    sums -= of_row * of_points;
  } else {
    sums += (of_points - of_row).square();
  }
}

// The number of sums that are at most `bound`. It counts in floats, which Eigen vectorises.
double CountWithin(const ArrayXf& sums, float bound) {
  return (bound - sums).sign().min(0.0F).sum() + static_cast<double>(sums.size());
}

}  // namespace

double DirectionsFilled(const std::vector<double>& sample, int64_t d) {
  const Index pairs = std::ssize(sample) / d / 2;
  const Map<const MatrixXd> rows(sample.data(), d, 2 * pairs);
  // Differences need no centre, and at unit length an outlier counts no more than another row.
  MatrixXd differences = rows.leftCols(pairs) - rows.rightCols(pairs);
  for (auto difference : differences.colwise()) difference.stableNormalize();
  MatrixXd cosines = differences.transpose() * differences;
  cosines.diagonal().setZero();
  // Between random directions in n dimensions, the mean squared cosine is 1 / n.
  return static_cast<double>(pairs * (pairs - 1)) / cosines.squaredNorm();
}

Axes AxesAlong(std::vector<double> centre, const std::vector<double>& directions) {
  const Index d = std::ssize(centre);
  const Index count = std::ssize(directions) / d;
  const Map<const MatrixXd> columns(directions.data(), d, count);
  Axes axes{.width = count + 1, .centre = std::move(centre)};
  axes.centre.resize(RoundUp(d, 4));
  axes.basis.resize(RoundUp(d, 4) * axes.width);
  Map<MatrixXd>(axes.basis.data(), axes.width, d).topRows(count) = columns.transpose();
  // docs/internals/brute-force.md derives this.
  const double skew = Skew(columns).norm() + static_cast<double>(axes.width * (d + 2)) * 0x1p-52;
  axes.error = 2 * std::sqrt(skew) + 0x1p-23;
  return axes;
}

PrincipalAxes::PrincipalAxes(std::vector<double> sample, int64_t d, bool of_products)
    : d_(d), of_products_(of_products), centre_(d) {
  // Moving the origin would change inner products.
  if (!of_products) {
    centre_ = MediansOf(std::vector(sample.begin(), sample.begin() + kCentringRows * d), d);
  }
  const Index count = std::ssize(sample) / d;
  Map<MatrixXd> given(sample.data(), d, count);
  given.colwise() -= Map<const Eigen::VectorXd>(centre_.data(), d);
  std::vector<double> lengths;
  for (const auto& row : given.colwise()) lengths.push_back(row.norm());
  length_ = QuantileOf(lengths, 0.9);
  if (length_ == 0) return;
  MatrixXf rows(d, count);
  for (Index i = 0; i < count; ++i) {
    const double unit = std::max(length_, given.col(i).norm() / kLongestRow);
    rows.col(i) = (given.col(i) / unit).cast<float>();
  }

  MatrixXf moments = MatrixXf::Zero(d, d);
  moments.selfadjointView<Eigen::Lower>().rankUpdate(rows.rightCols(count - kProbes));
  const Eigen::SelfAdjointEigenSolver<MatrixXf> solver(moments);
  axes_.resize(d * d);
  Map<MatrixXf> axes(axes_.data(), d, d);
  // Whether or not it converged, the solver has only rotated the axes.
  axes = solver.eigenvectors().rowwise().reverse();
  rotated_.resize(count * d);
  Map<MatrixXf>(rotated_.data(), count, d).noalias() = rows.transpose() * axes;
}

std::vector<double> PrincipalAxes::Inflations(std::span<const ShortScreen> screens,
                                              double share) const {
  const Index count = std::ssize(rotated_) / d_;
  const Map<const ArrayXXf> rotated(rotated_.data(), count, d_);
  const Index points = count - kProbes;
  // The last coordinate of every short row, for each screen.
  ArrayXXf rests(count, std::ssize(screens));
  ArrayXf squares = ArrayXf::Zero(count);
  for (Index s = std::ssize(screens) - 1, j = d_ - 1; s >= 0; --s) {
    for (; j >= screens[s].width - 1; --j) squares += rotated.col(j).square();
    rests.col(s) = squares.sqrt();
  }

  // At each of kMeasuredRanks, how many points pass an exact screen, and how many pass each of
  // `screens`.
  std::array<double, 2> exact = {};
  std::vector<std::array<double, 2>> passed(screens.size());
  ArrayXXf short_sums(points, std::ssize(screens));
  for (Index probe = 0; probe < kProbes; ++probe) {
    ArrayXf sums = ArrayXf::Zero(points);
    for (Index j = 0, s = 0; j < d_; ++j) {
      for (; s < std::ssize(screens) && screens[s].width - 1 == j; ++s) {
        ArrayXf with_rest = sums;
        AddTerms(of_products_, rests(probe, s), rests.col(s).tail(points), with_rest);
        short_sums.col(s) = with_rest;
      }
      AddTerms(of_products_, rotated(probe, j), rotated.col(j).tail(points), sums);
    }
    std::partial_sort(sums.begin(), sums.begin() + kMeasuredRanks[1], sums.end());
    const float probe_length = rotated.row(probe).matrix().norm();
    for (const int i : {0, 1}) {
      const float bound = sums[kMeasuredRanks[i] - 1];
      exact[i] += CountWithin(sums, bound);
      for (Index s = 0; s < std::ssize(screens); ++s) {
        const double blur = screens[s].blur;
        const double reach =
            of_products_ ? bound + blur * probe_length : std::pow(std::sqrt(bound) + blur, 2);
        passed[s][i] += CountWithin(short_sums.col(s), static_cast<float>(reach));
      }
    }
  }

  // As a bound tightens, inflation grows about as a power of the number of points within it.
  const double steps = std::log(kMeasuredRanks[0] / (share * static_cast<double>(points))) /
                       std::log(static_cast<double>(kMeasuredRanks[1]) / kMeasuredRanks[0]);
  std::vector<double> inflations;
  for (const std::array<double, 2>& counts : passed) {
    const double tight = std::max(counts[0] / exact[0], 1.0);
    const double loose = std::clamp(counts[1] / exact[1], 1.0, tight);
    inflations.push_back(std::max(tight * std::pow(tight / loose, steps), 1.0));
  }
  return inflations;
}

Axes PrincipalAxes::Leading(int64_t width) const {
  const Index count = width - 1;
  // Mixing the axes gives them all about the same variance, so that one scale of integers suits
  // them all.
  return Straightened(centre_, Map<const MatrixXf>(axes_.data(), d_, count).cast<double>() *
                                   CosineTransform(count));
}

Axes PrincipalAxes::Unmixed(int64_t width) const {
  return Straightened(centre_, Map<const MatrixXf>(axes_.data(), d_, width - 1).cast<double>());
}

}  // namespace clserve::knn
