// From a sum to the distance that a search returns. Kernels that include this define REAL.
#pragma once

#include "kernels/shared.h"

#ifdef __cplusplus
#include <cmath>
#endif

BEGIN_SHARED(clserve::knn)

enum Report { kReportSum, kReportRoot, kReportHalf, kReportNegated };

#ifdef __cplusplus
using std::sqrt;
template <typename REAL>
#endif
SHARED_FUNCTION REAL Reported(REAL sum, uint32_t report) {
  if (report == kReportRoot) return sqrt(sum);
  // Rounding can leave two rows of unit length a little more than 2 apart.
  if (report == kReportHalf) return sum > 4 && sum < INFINITY ? 2 : sum / 2;
  if (report == kReportNegated) return sum == 0 ? 0 : -sum;
  return sum;
}

END_SHARED
