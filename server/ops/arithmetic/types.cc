#include "server/ops/arithmetic/types.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"

namespace clserve::arithmetic {
namespace {

using enum DataType;

// Narrowest first.
constexpr DataType kIntegerTypes[] = {kUint8, kInt8, kUint16, kInt16, kInt32};

// Whether one integer type has all the values of another.
bool Holds(DataType wide, DataType narrow) {
  return wide == narrow || (SizeOf(wide) > SizeOf(narrow) && (IsSigned(wide) || !IsSigned(narrow)));
}

absl::Status CheckInputType(absl::string_view field, DataType type, DataType other) {
  if (IsFloat(type) || other == kFloat64 || std::ranges::count(kIntegerTypes, type) != 0) {
    return absl::OkStatus();
  }
  return Invalid(field, ".dtype is ", NameOf(type),
                 "; that needs float64 on the other side, unlike uint8, int8, uint16, int16, int32 "
                 "and the floats");
}

std::vector<DataType> OutputTypesOfIntegers(DataType a, DataType b, Operator op) {
  std::vector<DataType> types(std::begin(kIntegerTypes), std::end(kIntegerTypes));
  std::stable_partition(types.begin(), types.end(),
                        [&](DataType type) { return Holds(type, a) && Holds(type, b); });
  // Arm Compute Library refuses this product, and programs that come from it rely on that.
  if (op == Operator::kMultiply && std::min(a, b) == kUint8 && std::max(a, b) == kInt16) {
    std::erase(types, kUint8);
  }
  return types;
}

// The types that the result may have, the default first.
absl::StatusOr<std::vector<DataType>> OutputTypes(const TensorSpec& a, const TensorSpec& b,
                                                  Operator op) {
  RETURN_IF_ERROR(CheckInputType("a", a.dtype, b.dtype));
  RETURN_IF_ERROR(CheckInputType("b", b.dtype, a.dtype));
  if (a.fraction_bits != 0 || b.fraction_bits != 0) {
    if (a.dtype == b.dtype && a.fraction_bits == b.fraction_bits) return std::vector{a.dtype};
    return Invalid("a is ", a.ToString(), " and b is ", b.ToString(),
                   "; fixed-point inputs must have the same dtype and fraction_bits");
  }
  const auto [lesser, working] = std::minmax(a.dtype, b.dtype);
  if (!IsFloat(working)) return OutputTypesOfIntegers(a.dtype, b.dtype, op);
  const bool takes_integer = working == kFloat64 || (working == kFloat32 && SizeOf(lesser) <= 2);
  if (IsFloat(lesser) ? lesser != working : !takes_integer) {
    return Invalid("a.dtype is ", NameOf(a.dtype), " and b.dtype is ", NameOf(b.dtype),
                   "; a float needs the same type on the other side, or for float32 an 8-bit or "
                   "16-bit integer, or for float64 any integer");
  }
  std::vector<DataType> types;
  for (const DataType type : {kFloat64, kFloat32, kFloat16}) {
    if (type <= working) types.push_back(type);
  }
  types.insert(types.end(), std::begin(kIntegerTypes), std::end(kIntegerTypes));
  return types;
}

absl::Status CheckZeroPoint(absl::string_view field, int32_t zero, const TensorSpec& spec) {
  if (zero == 0) return absl::OkStatus();
  if (IsFloat(spec.dtype) || SizeOf(spec.dtype) > 2 || spec.fraction_bits != 0) {
    return Invalid(field, " is ", zero, " for ",
                   spec.fraction_bits != 0 ? "fixed point" : NameOf(spec.dtype),
                   "; only plain 8-bit and 16-bit integers have a zero point");
  }
  const int32_t span = 1 << (8 * SizeOf(spec.dtype));
  const int32_t lowest = IsSigned(spec.dtype) ? -span / 2 : 0;
  if (zero >= lowest && zero < lowest + span) return absl::OkStatus();
  return Invalid(field, " is ", zero, "; for ", NameOf(spec.dtype), " it must be from ", lowest,
                 " to ", lowest + span - 1);
}

bool IsFixedPointScale(float scale) {
  return scale == 1.0F / 255 ||
         (scale >= 0x1p-15F && scale <= 1 && scale == std::ldexp(1.0F, std::ilogb(scale)));
}

absl::Status CheckScale(double scale, const TensorSpec& a, const TensorSpec& b) {
  if (!std::isfinite(scale) || scale < 0) {
    return Invalid("scale is ", scale, "; it must be finite and not negative");
  }
  const DataType working = std::max(a.dtype, b.dtype);
  const bool scales_in_float32 = IsFloat(working) && working != kFloat64;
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

absl::StatusOr<DataType> ResultType(const TensorSpec& a, const TensorSpec& b,
                                    const Formula& formula) {
  const MultiplyOptions& options = formula.options;
  ASSIGN_OR_RETURN(const std::vector<DataType> types, OutputTypes(a, b, formula.op));
  RETURN_IF_ERROR(CheckScale(options.scale, a, b));
  const DataType type = options.output_dtype.value_or(types.front());
  if (std::ranges::count(types, type) == 0) {
    const auto name = [](std::string* out, DataType each) { absl::StrAppend(out, NameOf(each)); };
    return Invalid("output_dtype is ", NameOf(type), "; ", NameOf(a.dtype), " with ",
                   NameOf(b.dtype), " may give ", absl::StrJoin(types, " or ", name));
  }
  RETURN_IF_ERROR(CheckZeroPoint("a_zero", options.a_zero, a));
  RETURN_IF_ERROR(CheckZeroPoint("b_zero", options.b_zero, b));
  RETURN_IF_ERROR(CheckZeroPoint("output_zero", options.output_zero, {type, {}, a.fraction_bits}));
  return type;
}

}  // namespace clserve::arithmetic
