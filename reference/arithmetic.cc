#include "reference/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "reference/elements.h"

namespace clserve::reference {
namespace {

using Int128 = __int128;

DataType DefaultType(DataType a, DataType b) {
  if (IsFloat(a)) return a;
  if (IsFloat(b)) return b;
  if (IsSigned(a) == IsSigned(b)) return SizeOf(a) > SizeOf(b) ? a : b;
  const size_t bytes =
      std::max(SizeOf(a) * (IsSigned(a) ? 1 : 2), SizeOf(b) * (IsSigned(b) ? 1 : 2));
  return bytes == 2 ? DataType::kInt16 : DataType::kInt32;
}

TensorSpec ResultSpec(const TensorSpec& a, const TensorSpec& b, const MultiplyOptions& options) {
  Shape shape(std::max(a.rank(), b.rank()));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = SizeFromEnd(a.shape, axis);
    shape[shape.size() - 1 - axis] = size == 1 ? SizeFromEnd(b.shape, axis) : size;
  }
  return {options.output_dtype.value_or(DefaultType(a.dtype, b.dtype)), shape, a.fraction_bits};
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

// `a` and `b`, less their zero points, combined in the float type `working`.
double FloatResult(char op, double a, double b, DataType working, double scale) {
  const auto rounded = [&](double value) {
    // Rounding first to float64 changes no sum or product of two narrower floats.
    if (working == DataType::kFloat16) return static_cast<double>(Half(value));
    return working == DataType::kFloat32 ? static_cast<float>(value) : value;
  };
  if (op != '*') return rounded(op == '+' ? a + b : a - b);
  if (working == DataType::kFloat64) return a * b * scale;
  return rounded(static_cast<float>(rounded(a * b)) * static_cast<float>(scale));
}

// Two integers are scaled by `factor`.
template <typename T>
T ResultElement(char op, double a, double b, DataType working, const MultiplyOptions& options,
                Fraction factor) {
  if constexpr (!std::is_integral_v<T>) {
    return static_cast<T>(FloatResult(op, a, b, working, options.scale));
  } else if (IsFloat(working)) {
    const double result = FloatResult(op, a, b, working, options.scale);
    const double finite = std::isnan(result) ? 0 : std::clamp(result, -1e12, 1e12);
    return FitInteger<T>(RoundedProduct(1, Exactly(finite), options.rounding) + options.output_zero,
                         Overflow::kSaturate);
  } else {
    const auto x = static_cast<int64_t>(a);
    const auto y = static_cast<int64_t>(b);
    const Int128 result = op == '*'   ? RoundedProduct(Int128{x} * y, factor, options.rounding)
                          : op == '+' ? x + y
                                      : x - y;
    return FitInteger<T>(result + options.output_zero, options.overflow);
  }
}

// `op` is one of '*', '+' and '-'.
Tensor Combine(char op, const Tensor& a, const Tensor& b, const MultiplyOptions& options) {
  Tensor result = Tensor::Allocate(ResultSpec(a.spec, b.spec, options));
  const TensorSpec& spec = result.spec;
  const DataType working = DefaultType(a.spec.dtype, b.spec.dtype);
  Fraction factor = MeaningOf(options.scale);
  factor.denominator <<= spec.fraction_bits;
  VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) {
    int64_t position = 0;
    for (T& element : result.As<T>()) {
      const double x = a.At(BroadcastPosition(a.spec.shape, spec.shape, position));
      const double y = b.At(BroadcastPosition(b.spec.shape, spec.shape, position));
      element =
          ResultElement<T>(op, x - options.a_zero, y - options.b_zero, working, options, factor);
      ++position;
    }
  });
  return result;
}

}  // namespace

Tensor Multiply(const Tensor& a, const Tensor& b, const MultiplyOptions& options) {
  return Combine('*', a, b, options);
}

Tensor Add(const Tensor& a, const Tensor& b, const AddOptions& options) {
  return Combine('+', a, b, {.overflow = options.overflow, .output_dtype = options.output_dtype});
}

Tensor Subtract(const Tensor& a, const Tensor& b, const AddOptions& options) {
  return Combine('-', a, b, {.overflow = options.overflow, .output_dtype = options.output_dtype});
}

}  // namespace clserve::reference
