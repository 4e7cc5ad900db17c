#include "server/ops/multiply/types.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"

namespace clserve::multiply {
namespace {

using enum DataType;

// Narrowest first.
constexpr DataType kIntegerTypes[] = {kUint8, kInt8, kUint16, kInt16, kInt32};

// Whether one integer type has all the values of another.
bool Holds(DataType wide, DataType narrow) {
  return wide == narrow || (SizeOf(wide) > SizeOf(narrow) && (IsSigned(wide) || !IsSigned(narrow)));
}

absl::Status CheckInputType(absl::string_view field, DataType type) {
  if (IsFloat(type) || std::ranges::count(kIntegerTypes, type) != 0) return absl::OkStatus();
  return Invalid(field, ".dtype is ", NameOf(type),
                 "; multiply accepts uint8, int8, uint16, int16, int32 and the floats");
}

// The types that the product may have, the default first.
absl::StatusOr<std::vector<DataType>> OutputTypes(const TensorSpec& a, const TensorSpec& b) {
  RETURN_IF_ERROR(CheckInputType("a", a.dtype));
  RETURN_IF_ERROR(CheckInputType("b", b.dtype));
  if (a.fraction_bits != 0 || b.fraction_bits != 0) {
    if (a.dtype == b.dtype && a.fraction_bits == b.fraction_bits) return std::vector{a.dtype};
    return Invalid("a is ", a.ToString(), " and b is ", b.ToString(),
                   "; fixed-point inputs must have the same dtype and fraction_bits");
  }
  if (!IsFloat(a.dtype) && !IsFloat(b.dtype)) {
    std::vector<DataType> types;
    for (const DataType type : kIntegerTypes) {
      if (Holds(type, a.dtype) && Holds(type, b.dtype)) types.push_back(type);
    }
    return types;
  }
  if (a.dtype == b.dtype) return std::vector{a.dtype};
  const auto [pixel, gain] = std::minmax(a.dtype, b.dtype);
  if (gain == kFloat32 && !IsFloat(pixel) && SizeOf(pixel) <= 2) return std::vector{gain, pixel};
  return Invalid("a.dtype is ", NameOf(a.dtype), " and b.dtype is ", NameOf(b.dtype),
                 "; a float needs the same type on the other side, or for float32 an 8-bit or "
                 "16-bit integer");
}

bool IsFixedPointScale(float scale) {
  return scale == 1.0F / 255 ||
         (scale >= 0x1p-15F && scale <= 1 && scale == std::ldexp(1.0F, std::ilogb(scale)));
}

absl::Status CheckScale(double scale, const TensorSpec& a, const TensorSpec& b) {
  if (!std::isfinite(scale) || scale < 0) {
    return Invalid("scale is ", scale, "; it must be finite and not negative");
  }
  const bool scales_in_float32 = a.dtype != kFloat64 && (IsFloat(a.dtype) || IsFloat(b.dtype));
  if (scales_in_float32 && std::isinf(static_cast<float>(scale))) {
    return Invalid("scale is ", scale, "; for float16 and float32 it must fit a float32, at most ",
                   std::numeric_limits<float>::max());
  }
  if (a.fraction_bits != 0 && !IsFixedPointScale(static_cast<float>(scale))) {
    return Invalid("scale is ", absl::StrFormat("%.9g", scale),
                   "; fixed point accepts 1/255, or 2^-n with n from 0 to 15");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DataType> ProductType(const TensorSpec& a, const TensorSpec& b,
                                     const MultiplyOptions& options) {
  ASSIGN_OR_RETURN(const std::vector<DataType> types, OutputTypes(a, b));
  RETURN_IF_ERROR(CheckScale(options.scale, a, b));
  const DataType type = options.output_dtype.value_or(types.front());
  if (std::ranges::count(types, type) != 0) return type;
  const auto name = [](std::string* out, DataType each) { absl::StrAppend(out, NameOf(each)); };
  return Invalid("output_dtype is ", NameOf(type), "; ", NameOf(a.dtype), " times ",
                 NameOf(b.dtype), " may give ", absl::StrJoin(types, " or ", name));
}

}  // namespace clserve::multiply
