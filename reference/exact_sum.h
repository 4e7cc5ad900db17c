#pragma once

#include <vector>

namespace clserve::reference {

// The float64 nearest to the exact sum, with ties to even, and 0 rather than -0. Infinities and NaN
// add up as usual.
double ExactSum(const std::vector<double>& terms);

}  // namespace clserve::reference
