#pragma once

#include <cfloat>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/opencl/kernel.h"
#include "server/ops/knn/metric.h"

namespace clserve::knn {

// What the points and the queries of a search have in common: the number of coordinates, the
// metric, and the "search type", which is the float type that sums are computed in.
struct Space {
  // The space of points that have `columns` values of type `given`. The options must be valid for
  // them.
  static Space Of(DataType given, int64_t columns, const IndexOptions& options);

  MetricRule rule() const;

  // The size of a row of points or queries before it is transformed.
  size_t given_row_bytes(DataType given) const { return columns * SizeOf(given); }
  size_t real_bytes() const { return SizeOf(type); }
  size_t row_bytes() const { return static_cast<size_t>(d) * real_bytes(); }
  // The size of a Neighbour in kernels/knn/neighbour.cl.
  size_t neighbour_bytes() const { return 2 * real_bytes(); }

  // The search type's largest finite value, its smallest normal one, and its unit roundoff.
  double largest_real() const { return type == DataType::kFloat32 ? FLT_MAX : DBL_MAX; }
  double smallest_real() const { return type == DataType::kFloat32 ? FLT_MIN : DBL_MIN; }
  double roundoff() const { return type == DataType::kFloat32 ? 0x1p-24 : 0x1p-53; }
  // Bounds the relative error of a sum: the most roundings that one term passes through, times the
  // unit roundoff.
  double sum_rounding() const {
    return static_cast<double>((d <= MAX_ONE_CHAIN ? d : d / 16 + 5) + 2) * roundoff();
  }

  // Whether queries of type `given` can have "residuals": remainders that rounding to the search
  // type would lose, and that the metric must take into account.
  bool MayHaveResiduals(DataType given) const;

  // Whether each value of a query must carry the box or p with it.
  bool has_parameters() const { return box != nullptr || metric == Metric::kMinkowski; }
  // The size of a Coordinate in kernels/knn/difference.cl, or 0 if that is just a value of the
  // search type.
  size_t CoordinateBytes(bool residuals) const;

  // The largest sum whose distance, as it would be returned, is at most `max_distance`.
  double LimitOfSums(std::optional<double> max_distance) const;

  // A program that may include knn/distance.cl.
  Program MakeProgram(std::string file) const;
  // The same for a program that computes no sums, so that all metrics share one build of it.
  Program MakeProgramOfAnyMetric(std::string file) const {
    return Space{type}.MakeProgram(std::move(file));
  }

  // Adds the macros that `program` needs to turn sums into distances with
  // kernels/knn/metrics/report.h.
  Program Reporting(Program program) const {
    if (rule().report >= kReportRadians) program.Define("REPORTS_ANGLES");
    return program;
  }

  // The search type: float32 or float64.
  DataType type = DataType::kFloat32;
  // The coordinates of a row as it is measured: from 1 to 2^30.
  int64_t d = 1;
  // Minkowski with a p of 1, 2 or nearly infinity is replaced by the metric that equals it.
  Metric metric = Metric::kEuclidean;
  // The number of values in a row as it is given, before any Transform.
  int64_t columns = d;
  double p = 2;
  bool degrees = false;
  // The lengths of a periodic box: one for all axes or one for each, and infinite for an open axis.
  // Null unless some axis is periodic.
  std::shared_ptr<const std::vector<double>> box = {};
};

}  // namespace clserve::knn
