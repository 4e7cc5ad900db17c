#include "reference/reduce.h"

#include <algorithm>
#include <cmath>

#include "reference/elements.h"
#include "reference/exact_sum.h"

namespace clserve::reference {
namespace {

// NaN if any is. -0 is less than 0.
ExactNumber Extreme(const std::vector<ExactNumber>& values, Reduction which) {
  if (std::ranges::any_of(values, [](ExactNumber value) { return std::isnan(value); })) return NAN;
  const auto order = [](ExactNumber value) { return std::pair(value, !std::signbit(value)); };
  return which == Reduction::kMin ? std::ranges::min(values, {}, order)
                                  : std::ranges::max(values, {}, order);
}

template <typename T>
T Reduced(const std::vector<ExactNumber>& values, Reduction reduction) {
  if (reduction == Reduction::kMin || reduction == Reduction::kMax) {
    return static_cast<T>(Extreme(values, reduction));
  }
  if constexpr (std::is_integral_v<T>) {
    __int128 sum = 0;
    for (const ExactNumber value : values) sum += static_cast<__int128>(value);
    return static_cast<T>(sum);
  } else {
    const double sum = ExactSum({values.begin(), values.end()});
    return static_cast<T>(reduction == Reduction::kMean ? sum / values.size() : sum);
  }
}

DataType ReducedType(DataType type, Reduction reduction) {
  if (reduction == Reduction::kMin || reduction == Reduction::kMax) return type;
  if (reduction == Reduction::kMean || IsFloat(type)) return DataType::kFloat64;
  return IsSigned(type) ? DataType::kInt64 : DataType::kUint64;
}

}  // namespace

Tensor Reduce(const Tensor& input, const ReduceOptions& options) {
  const Shape& shape = input.spec.shape;
  TensorSpec spec{ReducedType(input.spec.dtype, options.reduction), {}, input.spec.fraction_bits};
  // The output's shape, with a 1 for each reduced axis.
  Shape collapsed = shape;
  for (int axis = 0; axis < input.spec.rank(); ++axis) {
    if (options.axes.empty() || std::ranges::count(options.axes, axis) != 0 ||
        std::ranges::count(options.axes, axis - input.spec.rank()) != 0) {
      collapsed[axis] = 1;
    } else {
      spec.shape.push_back(shape[axis]);
    }
  }
  std::vector<std::vector<ExactNumber>> groups(spec.elements());
  for (int64_t i = 0, end = input.spec.elements(); i < end; ++i) {
    groups[BroadcastPosition(collapsed, shape, i)].push_back(ExactElement(input, i));
  }
  Tensor output = Tensor::Allocate(spec);
  VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) {
    for (size_t i = 0; i < groups.size(); ++i) {
      output.As<T>()[i] = Reduced<T>(groups[i], options.reduction);
    }
  });
  return output;
}

}  // namespace clserve::reference
