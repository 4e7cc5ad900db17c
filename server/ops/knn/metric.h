// The table of metrics. A new metric needs a row here. Unless it can reuse existing ones, it also
// needs a term in kernels/knn/metrics/, a Transform and a Report.
#pragma once

#include <iterator>

#include "common/options.h"
#include "kernels/knn/brute_force/screen/tolerance.h"
#include "kernels/knn/metrics/report.h"
#include "kernels/knn/metrics/term.h"

namespace clserve::knn {

// What is done to points and queries before they are measured.
enum class Transform {
  kNone,
  kUnitLength,
  // Each coordinate is brought into a periodic box.
  kWrap,
  // A latitude and a longitude become a point of the unit sphere.
  kSphere,
  // Bytes are packed into words.
  kBits,
};

struct MetricRule {
  // Whether a sum grows with the size of each difference. Only then does the gap to a box bound it,
  // as the tree needs.
  bool of_differences() const { return term != NEGATED_PRODUCT && term != DIFFERING_BITS; }
  // Whether what is reported is a distance, for which smaller is nearer.
  bool is_distance() const { return report != kReportNegated; }
  // Whether a device holds points as they were given.
  bool keeps_rows() const { return transform == Transform::kNone; }

  // The metric's name in the wire API, for error messages.
  const char* name;
  Transform transform;
  // What is summed over the coordinates; see kernels/knn/distance.cl.
  int term;
  // How a sum becomes the distance that is returned.
  Report report;
  // The error bound that lets a screen be used. With none, brute force measures every point.
  ScreenProof screen;
};

// Space::rule() adds the effects of an index's other options.
inline const MetricRule& RuleOf(Metric metric) {
  static constexpr MetricRule kRules[] = {
      {"EUCLIDEAN", Transform::kNone, SQUARED_DIFFERENCE, kReportRoot, kProofOfDistances},
      {"SQUARED_EUCLIDEAN", Transform::kNone, SQUARED_DIFFERENCE, kReportSum, kProofOfDistances},
      {"COSINE", Transform::kUnitLength, SQUARED_DIFFERENCE, kReportHalf, kProofOfDistances},
      {"INNER_PRODUCT", Transform::kNone, NEGATED_PRODUCT, kReportNegated, kProofOfProducts},
      {"MANHATTAN", Transform::kNone, ABSOLUTE_DIFFERENCE, kReportSum, kNoProof},
      {"CHEBYSHEV", Transform::kNone, LARGEST_DIFFERENCE, kReportSum, kNoProof},
      {"MINKOWSKI", Transform::kNone, P_NORM, kReportSum, kNoProof},
      {"HAVERSINE", Transform::kSphere, SQUARED_DIFFERENCE, kReportRadians, kProofOfDistances},
      {"HAMMING", Transform::kBits, DIFFERING_BITS, kReportSum, kProofOfBits},
  };
  static_assert(std::size(kRules) == static_cast<int>(kLastMetric));
  return kRules[static_cast<int>(metric) - 1];
}

}  // namespace clserve::knn
