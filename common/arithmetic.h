#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>

namespace clserve {

// For a >= 0 and b > 0.
template <std::integral T>
constexpr T CeilDiv(T a, std::type_identity_t<T> b) {
  return a / b + (a % b != 0 ? 1 : 0);
}

template <std::integral T>
constexpr T RoundUp(T a, std::type_identity_t<T> multiple) {
  return CeilDiv(a, multiple) * multiple;
}

// Empty on overflow.
constexpr std::optional<int64_t> CheckedMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return std::nullopt;
  return product;
}

// Whether [offset, offset + size) lies in [0, total), for any values.
constexpr bool RangeFits(uint64_t offset, uint64_t size, uint64_t total) {
  return offset <= total && size <= total - offset;
}

}  // namespace clserve
