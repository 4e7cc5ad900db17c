#pragma once

#include <cfloat>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "server/opencl/kernel.h"
#include "server/ops/knn/metric.h"

namespace clserve::knn {

// What the points and the queries of a search have in common.
struct Space {
  // That of points of type `given`.
  static Space Of(DataType given, int64_t d, Metric metric);

  const MetricRule& rule() const { return RuleOf(metric); }

  size_t real_bytes() const { return SizeOf(type); }
  size_t row_bytes() const { return static_cast<size_t>(d) * real_bytes(); }
  // Of a Neighbour in kernels/knn/neighbour.cl.
  size_t neighbour_bytes() const { return 2 * real_bytes(); }

  // The search type's largest finite value, its smallest normal one, and its unit roundoff.
  double largest_real() const { return type == DataType::kFloat32 ? FLT_MAX : DBL_MAX; }
  double smallest_real() const { return type == DataType::kFloat32 ? FLT_MIN : DBL_MIN; }
  double roundoff() const { return type == DataType::kFloat32 ? 0x1p-24 : 0x1p-53; }
  // The roundings that one term of a sum can pass through, times the size of one.
  double sum_rounding() const {
    return static_cast<double>((d <= MAX_ONE_CHAIN ? d : d / 16 + 5) + 2) * roundoff();
  }

  // Whether queries of type `given` can have values that the search type cannot hold, and that the
  // metric does not round to it.
  bool MayHaveResiduals(DataType given) const;

  // The largest sum whose distance, as it would be returned, is at most `max_distance`.
  double LimitOfSums(std::optional<double> max_distance) const;

  // A program that may include knn/distance.cl.
  Program MakeProgram(std::string file) const {
    Program program(std::move(file));
    program.DefineType("REAL", type).Define("TERM", rule().term);
    return program;
  }

  // The search type: float32 or float64.
  DataType type = DataType::kFloat32;
  // From 1 to 2^30.
  int64_t d = 1;
  Metric metric = Metric::kEuclidean;
};

}  // namespace clserve::knn
