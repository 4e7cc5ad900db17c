// Converts a number to an element's type, and says whether that changed it.
#pragma once

#include "common/data_type.h"
#include "common/exact_number.h"

namespace clserve {

// `value` in the fastest type that holds every value of T exactly.
template <typename T>
auto Widened(T value) {
  if constexpr (std::is_integral_v<T> || std::is_same_v<T, ExactNumber>) {
    return static_cast<ExactNumber>(value);
  } else {
    return static_cast<double>(value);
  }
}

// Only a float type gives kRounded, and only an integer type kNotWhole.
enum class Conversion { kExact, kRounded, kNotWhole, kOutOfRange };

// `result` is of use only after kExact and kRounded. NaN and the infinities are exact in a float
// type, and a finite number that would become infinite is out of range.
template <typename From, typename To>
Conversion ConvertNumber(From given, To& result) {
  const auto value = Widened(given);
  if constexpr (std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    const ExactNumber exact = value;
    if (std::isnan(value)) return Conversion::kNotWhole;
    if (exact < Limits::min() || exact > Limits::max()) return Conversion::kOutOfRange;
    result = static_cast<To>(value);
    return Widened(result) == exact ? Conversion::kExact : Conversion::kNotWhole;
  } else {
    result = static_cast<To>(static_cast<double>(value));
    if (std::isinf(Widened(result)) && !std::isinf(value)) return Conversion::kOutOfRange;
    return Widened(result) == value || std::isnan(value) ? Conversion::kExact
                                                         : Conversion::kRounded;
  }
}

}  // namespace clserve
