// The table of metrics. A new one takes a row here and, unless it can use those that there are, a
// term in kernels/knn/metrics/ and a Report.
#pragma once

#include "common/options.h"
#include "kernels/knn/metrics/report.h"
#include "kernels/knn/metrics/term.h"

namespace clserve::knn {

// The two error bounds of the screen that docs/knn.md proves.
enum class ScreenProof { kNone, kDistances, kInnerProducts };

struct MetricRule {
  // As on the wire.
  const char* name;
  // What is summed over the coordinates; see kernels/knn/distance.cl.
  int term;
  // From a sum to its distance.
  Report report;
  // Whether rows are scaled to unit length first.
  bool unit_length;
  // Whether a sum grows with the size of each difference. Only then does the gap to a box bound it,
  // as the tree needs, and only then is there a max_distance.
  bool of_differences;
  // Without a proof, brute force measures every point.
  ScreenProof screen;
};

inline const MetricRule& RuleOf(Metric metric) {
  static constexpr MetricRule kRules[] = {
      {"EUCLIDEAN", SQUARED_DIFFERENCE, kReportRoot, false, true, ScreenProof::kDistances},
      {"SQUARED_EUCLIDEAN", SQUARED_DIFFERENCE, kReportSum, false, true, ScreenProof::kDistances},
      {"COSINE", SQUARED_DIFFERENCE, kReportHalf, true, true, ScreenProof::kDistances},
      {"INNER_PRODUCT", NEGATED_PRODUCT, kReportNegated, false, false, ScreenProof::kInnerProducts},
  };
  return kRules[static_cast<int>(metric) - 1];
}

}  // namespace clserve::knn
