// From a sum to the distance that a search returns. Kernels that include this define REAL,
// and REPORTS_ANGLES if they may be asked for one.
#pragma once

#include "kernels/knn/metrics/elementary.h"
#include "kernels/shared.h"

#ifdef __cplusplus
#include <cmath>
#endif

BEGIN_SHARED(clserve::knn)

// How a sum becomes a distance: as it is, as its root, halved for the cosine, negated for the inner
// product, or as the angle of a chord.
enum Report {
  kReportSum,
  kReportRoot,
  kReportHalf,
  kReportNegated,
  kReportRadians,
  kReportDegrees
};

// The angle between two points of the unit sphere, from the square of the chord between them.
SHARED_FUNCTION double AngleOfChord(double square) {
  return square < INFINITY ? 2 * Asin(square < 4 ? sqrt(square) / 2 : 1) : square;
}

// No distance but the inner product falls as its sum grows, so a radius is a limit on sums.
#ifdef __cplusplus
template <typename REAL>
#endif
SHARED_FUNCTION REAL Reported(REAL sum, uint32_t report) {
  if (report == kReportRoot) return sqrt(sum);
  // Rounding can leave two rows of unit length a little more than 2 apart.
  if (report == kReportHalf) return sum > 4 && sum < INFINITY ? 2 : sum / 2;
  if (report == kReportNegated) return sum == 0 ? 0 : -sum;
#if defined(__cplusplus) || REPORTS_ANGLES
  if (report >= kReportRadians) {
    return (REAL)(AngleOfChord(sum) * (report == kReportDegrees ? DEGREES_PER_RADIAN : 1));
  }
#endif
  return sum;
}

END_SHARED
