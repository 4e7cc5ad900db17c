#include "common/data_type.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_join.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

constexpr absl::string_view kTypeNames[] = {"uint8",   "int8",    "uint16", "int16",
                                            "uint32",  "int32",   "uint64", "int64",
                                            "float16", "float32", "float64"};

constexpr int kHalfSign = 0x8000;
constexpr int kHalfInfinity = 0x7c00;
constexpr int kHalfQuietNan = 0x7e00;
constexpr int kHalfFractionBits = 10;
constexpr int kHalfMinExponent = -14;

}  // namespace

Half::Half(double value) {
  const double size = std::fabs(value);
  int magnitude = std::isnan(value) ? kHalfQuietNan : kHalfInfinity;
  if (size < 65536) {
    const int exponent = std::max(std::ilogb(size), kHalfMinExponent);
    // The leading one, and a significand that rounds up to 2, both carry into the exponent.
    magnitude = ((exponent - kHalfMinExponent) << kHalfFractionBits) +
                static_cast<int>(std::nearbyint(std::ldexp(size, kHalfFractionBits - exponent)));
  }
  bits = static_cast<uint16_t>(magnitude | (std::signbit(value) ? kHalfSign : 0));
}

Half::operator double() const {
  const int magnitude = bits & ~kHalfSign;
  double size = magnitude == kHalfInfinity ? std::numeric_limits<double>::infinity()
                                           : std::numeric_limits<double>::quiet_NaN();
  if (magnitude < kHalfInfinity) {
    const int above_min = std::max((magnitude >> kHalfFractionBits) - 1, 0);
    size = std::ldexp(magnitude - (above_min << kHalfFractionBits),
                      above_min + kHalfMinExponent - kHalfFractionBits);
  }
  return (bits & kHalfSign) != 0 ? -size : size;
}

absl::string_view NameOf(DataType type) { return kTypeNames[static_cast<int>(type) - 1]; }

absl::StatusOr<DataType> ParseDataType(absl::string_view name) {
  for (const DataType type : kAllDataTypes) {
    if (NameOf(type) == name) return type;
  }
  return Invalid("'", name, "' is not a type; use one of ", absl::StrJoin(kTypeNames, ", "));
}

}  // namespace clserve
