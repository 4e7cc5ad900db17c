#include "reference/exact_sum.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>

namespace clserve::reference {
namespace {

constexpr int kBits = 53;

// The number whose digit at each power of two is `sign * digits[power]`, as the powers of its bits
// that are set, from the lowest. False if it is negative.
bool ToBinary(const std::map<int, __int128>& digits, int sign, std::vector<int>& set_bits) {
  set_bits.clear();
  __int128 carry = 0;
  int power = digits.begin()->first;
  for (; power <= digits.rbegin()->first || carry > 0; ++power, carry >>= 1) {
    if (digits.contains(power)) carry += sign * digits.at(power);
    if ((carry & 1) != 0) set_bits.push_back(power);
  }
  return carry == 0;
}

}  // namespace

double ExactSum(const std::vector<double>& terms) {
  double non_finite = 0;
  std::map<int, __int128> digits;
  for (const double term : terms) {
    if (!std::isfinite(term)) {
      non_finite += term;
      continue;
    }
    int exponent = 0;
    const auto significand = static_cast<int64_t>(std::ldexp(std::frexp(term, &exponent), kBits));
    digits[exponent - kBits] += significand;
  }
  if (non_finite != 0 || digits.empty()) return non_finite;

  std::vector<int> set_bits;
  const bool is_negative = !ToBinary(digits, 1, set_bits);
  if (is_negative) ToBinary(digits, -1, set_bits);
  if (set_bits.empty()) return 0;
  const int last = set_bits.back() - kBits + 1;
  int64_t significand = 0;
  for (const int bit : set_bits) significand += bit >= last ? int64_t{1} << (bit - last) : 0;
  const bool has_half = std::ranges::binary_search(set_bits, last - 1);
  if (has_half && (set_bits.front() < last - 1 || significand % 2 == 1)) ++significand;
  return std::ldexp(static_cast<double>(is_negative ? -significand : significand), last);
}

}  // namespace clserve::reference
