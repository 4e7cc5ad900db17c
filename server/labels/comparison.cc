#include "server/labels/comparison.h"

#include <algorithm>
#include <cmath>

namespace clserve {

ValueRange<int64_t> IntegerRange(const Condition& test) {
  const ExactNumber x = test.number;
  const ExactNumber low = test.below ? INT64_MIN : test.equal ? std::ceil(x) : std::floor(x) + 1;
  const ExactNumber high = test.above ? INT64_MAX : test.equal ? std::floor(x) : std::ceil(x) - 1;
  if (std::isnan(x) || low > INT64_MAX || high < INT64_MIN) return {1, 0};
  return {static_cast<int64_t>(std::max<ExactNumber>(low, INT64_MIN)),
          static_cast<int64_t>(std::min<ExactNumber>(high, INT64_MAX))};
}

ValueRange<double> RealRange(const Condition& test) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const double outward = test.below ? -kInfinity : kInfinity;
  if (test.number == outward && !test.equal) return {1, 0};
  auto end = static_cast<double>(test.number);
  const bool end_matches = end == test.number ? test.equal : (end < test.number) == test.below;
  if (!end_matches) end = std::nextafter(end, outward);
  return test.below ? ValueRange<double>{outward, end} : ValueRange<double>{end, outward};
}

}  // namespace clserve
