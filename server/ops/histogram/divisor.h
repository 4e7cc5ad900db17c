#pragma once

#include <bit>
#include <cstdint>

namespace clserve::histogram {

// A number from 1 to 2^31 that kernels divide by (kernels/histogram/divisor.cl). With its implied
// 33rd bit, `multiplier` is the first integer above 2^(32 + shift) / value, after Granlund and
// Montgomery.
struct Divisor {
  explicit constexpr Divisor(uint32_t divisor = 1)
      : value(divisor), shift(std::bit_width(divisor - 1)) {
    multiplier = static_cast<uint32_t>((((uint64_t{1} << shift) - value) << 32) / value + 1);
  }

  uint32_t value;
  uint32_t multiplier = 0;
  uint32_t shift;
};

}  // namespace clserve::histogram
