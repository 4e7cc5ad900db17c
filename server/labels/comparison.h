// A comparison with an exact number, as a range of the type that an attribute has.
#pragma once

#include "server/labels/condition.h"

namespace clserve {

// Both ends are in the range. It is empty if `low` is above `high`.
template <typename T>
struct ValueRange {
  bool Contains(T value) const { return (low <= value) & (value <= high); }

  T low;
  T high;
};

// The values that pass `test`, which is a kCompare. For reals, its number must not be NaN.
ValueRange<int64_t> IntegerRange(const Condition& test);
ValueRange<double> RealRange(const Condition& test);

}  // namespace clserve
