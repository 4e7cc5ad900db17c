#include "reference/multiply.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace clserve::reference {
namespace {

using Int128 = __int128;

// The size of an axis counted from the last; 1 past the first.
int64_t SizeFromEnd(const Shape& shape, size_t axis) {
  return axis < shape.size() ? shape[shape.size() - 1 - axis] : 1;
}

DataType DefaultProductType(DataType a, DataType b) {
  if (IsFloat(a)) return a;
  if (IsFloat(b)) return b;
  if (IsSigned(a) == IsSigned(b)) return SizeOf(a) > SizeOf(b) ? a : b;
  const size_t bytes =
      std::max(SizeOf(a) * (IsSigned(a) ? 1 : 2), SizeOf(b) * (IsSigned(b) ? 1 : 2));
  return bytes == 2 ? DataType::kInt16 : DataType::kInt32;
}

TensorSpec ProductSpec(const TensorSpec& a, const TensorSpec& b, const MultiplyOptions& options) {
  Shape shape(std::max(a.rank(), b.rank()));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = SizeFromEnd(a.shape, axis);
    shape[shape.size() - 1 - axis] = size == 1 ? SizeFromEnd(b.shape, axis) : size;
  }
  return {options.output_dtype.value_or(DefaultProductType(a.dtype, b.dtype)), shape,
          a.fraction_bits};
}

// The element of `input` that broadcasting puts at `position` of a tensor of `shape`.
double BroadcastElement(const Tensor& input, const Shape& shape, int64_t position) {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t axis = 0; axis < input.spec.shape.size(); ++axis) {
    const int64_t size = SizeFromEnd(input.spec.shape, axis);
    if (size != 1) source += position % size * stride;
    stride *= size;
    position /= SizeFromEnd(shape, axis);
  }
  return input.At(source);
}

struct Fraction {
  Int128 numerator;
  Int128 denominator;
};

// For magnitudes below 2^53. One too small to move any product from 0 only stays that small.
Fraction Exactly(double value) {
  int exponent = 0;
  const auto bits = static_cast<int64_t>(std::ldexp(std::frexp(value, &exponent), 53));
  return {bits, Int128{1} << std::min(53 - exponent, 120)};
}

// The number that `scale` means in a product of integers.
Fraction MeaningOf(double scale) {
  // Such a scale gives the same low 32 bits, and also saturates every product but 0.
  if (scale >= 0x1p37) return Exactly(std::fmod(scale, 0x1p32) + 0x1p32);
  if (std::fmod(scale * 32768, 1) == 0) return Exactly(scale);
  for (int q = 1; q <= 65535; ++q) {
    const int64_t p = std::llround(static_cast<long double>(scale) * q);
    if (static_cast<double>(p) / q == scale) return {p, q};
  }
  return Exactly(scale);
}

// value * factor, rounded once, for |value| <= 2^62.
Int128 RoundedProduct(Int128 value, Fraction factor, Rounding rounding) {
  const Int128 numerator = value * factor.numerator;
  const Int128 denominator = factor.denominator;
  if (rounding == Rounding::kToZero) return numerator / denominator;
  const Int128 remainder = (numerator % denominator + denominator) % denominator;
  const Int128 below = (numerator - remainder) / denominator;
  if (2 * remainder != denominator) return 2 * remainder < denominator ? below : below + 1;
  return rounding == Rounding::kToNearestEven && below % 2 == 0 ? below : below + 1;
}

template <typename T>
T FitInteger(Int128 value, Overflow overflow) {
  if (overflow == Overflow::kWrap) return static_cast<T>(value);
  return static_cast<T>(
      std::clamp<Int128>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

// `a` and `b` are exact. `gain` says that one of them is a float32 though T is an integer. Two
// integers are scaled by `factor`.
template <typename T>
T ProductElement(double a, double b, const MultiplyOptions& options, Fraction factor, bool gain) {
  const auto scale = static_cast<float>(options.scale);
  const float single = static_cast<float>(a) * static_cast<float>(b) * scale;
  if constexpr (std::is_same_v<T, double>) {
    return a * b * options.scale;
  } else if constexpr (std::is_same_v<T, float>) {
    return single;
  } else if constexpr (std::is_same_v<T, Half>) {
    return Half(static_cast<float>(static_cast<double>(Half(a * b))) * scale);
  } else if (gain) {
    const float finite = std::isnan(single) ? 0 : std::clamp(single, -1e9F, 1e9F);
    return FitInteger<T>(RoundedProduct(1, Exactly(finite), options.rounding), Overflow::kSaturate);
  } else {
    const Int128 product = static_cast<int64_t>(a) * static_cast<int64_t>(b);
    return FitInteger<T>(RoundedProduct(product, factor, options.rounding), options.overflow);
  }
}

}  // namespace

Tensor Multiply(const Tensor& a, const Tensor& b, const MultiplyOptions& options) {
  Tensor product = Tensor::Allocate(ProductSpec(a.spec, b.spec, options));
  const TensorSpec& spec = product.spec;
  const bool gain = IsFloat(a.spec.dtype) != IsFloat(b.spec.dtype);
  Fraction factor = MeaningOf(options.scale);
  factor.denominator <<= spec.fraction_bits;
  VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) {
    int64_t position = 0;
    for (T& element : product.As<T>()) {
      element = ProductElement<T>(BroadcastElement(a, spec.shape, position),
                                  BroadcastElement(b, spec.shape, position), options, factor, gain);
      ++position;
    }
  });
  return product;
}

}  // namespace clserve::reference
