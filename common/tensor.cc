#include "common/tensor.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "absl/strings/str_join.h"
#include "common/arithmetic.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

// Far beyond any memory, and low enough that sums of sizes cannot overflow.
constexpr int64_t kMaxTensorBytes = int64_t{1} << 56;

int MaxFractionBits(DataType type) {
  if (type == DataType::kInt8) return 6;
  return type == DataType::kInt16 ? 14 : 0;
}

}  // namespace

std::string FormatShape(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

absl::Status TensorSpec::Validate(absl::string_view field) const {
  if (shape.size() > kMaxRank) {
    return Invalid(field, ".shape has ", shape.size(), " axes; at most ", kMaxRank,
                   " are accepted");
  }
  auto total = static_cast<int64_t>(SizeOf(dtype));
  for (const int64_t size : shape) {
    if (size < 0) {
      return Invalid(field, ".shape is ", FormatShape(shape), "; sizes must not be negative");
    }
    // An empty axis does not excuse the others: their product is a stride.
    total = CheckedMultiply(total, std::max<int64_t>(size, 1)).value_or(kMaxTensorBytes);
    if (total >= kMaxTensorBytes) {
      return Invalid(field, ".shape is ", FormatShape(shape),
                     ", whose size overflows; a tensor must have fewer than 2^56 bytes");
    }
  }
  if (fraction_bits < 0 || fraction_bits > MaxFractionBits(dtype)) {
    return Invalid(field, ".fraction_bits is ", fraction_bits, " for ", NameOf(dtype),
                   "; fixed point is int8 with 1 to 6 or int16 with 1 to 14");
  }
  return absl::OkStatus();
}

int64_t TensorSpec::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string TensorSpec::ToString() const {
  return absl::StrCat(NameOf(dtype), fraction_bits != 0 ? absl::StrCat(" q=", fraction_bits) : "",
                      " ", FormatShape(shape));
}

double Tensor::At(int64_t position) const {
  return VisitDataType(
      spec.dtype, [&](auto zero) { return static_cast<double>(As<decltype(zero)>()[position]); });
}

}  // namespace clserve
