// Numbers as text. A "plain" number is one that std::from_chars reads, such as -1234.5e3 or nan.
#pragma once

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <string>

#include "absl/strings/string_view.h"
#include "common/data_type.h"

namespace clserve::cli {

enum class NumberFault { kNone, kNotANumber, kOutOfRange, kNotWhole };

// "12" for "12.00". Any other text is returned as it is.
inline absl::string_view WithoutZeroFraction(absl::string_view plain) {
  const size_t last = plain.find_last_not_of('0');
  return last != plain.npos && plain[last] == '.' && plain.find('.') == last ? plain.substr(0, last)
                                                                             : plain;
}

// Rounds once to a float type. An integer type takes only what it holds exactly, such as 12.0.
template <typename T>
NumberFault ParsePlain(absl::string_view text, T& value) {
  if constexpr (std::is_same_v<T, Half>) {
    double wide = 0;
    const NumberFault fault = ParsePlain(text, wide);
    value = Half(wide);
    const bool overflowed = std::isfinite(wide) && std::isinf(static_cast<double>(value));
    return fault == NumberFault::kNone && overflowed ? NumberFault::kOutOfRange : fault;
  } else {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (end == text.end() && error == std::errc()) return NumberFault::kNone;
    if constexpr (std::is_floating_point_v<T>) {
      if (end != text.end() || text.empty()) return NumberFault::kNotANumber;
      // Too small rounds to zero; too large is a fault.
      const double wide = std::strtod(std::string(text.begin(), text.end()).c_str(), nullptr);
      value = std::signbit(wide) ? -T{0} : T{0};
      return std::fabs(wide) < 1 ? NumberFault::kNone : NumberFault::kOutOfRange;
    } else {
      double real = 0;
      if (const NumberFault fault = ParsePlain(text, real); fault != NumberFault::kNone) {
        return fault;
      }
      const absl::string_view whole = WithoutZeroFraction(text);
      if (!whole.empty() && whole.size() < text.size()) return ParsePlain(whole, value);
      if (real != std::trunc(real)) return NumberFault::kNotWhole;
      if (std::fabs(real) >= 0x1p53 || real < static_cast<double>(std::numeric_limits<T>::min()) ||
          real > static_cast<double>(std::numeric_limits<T>::max())) {
        return NumberFault::kOutOfRange;
      }
      value = static_cast<T>(real);
      return NumberFault::kNone;
    }
  }
}

// Rewrites a number as people write it, such as "+1.234,5" when `decimal_mark` is ',', or as
// Fortran does, such as "1.5D+03", into `plain`. False if its marks are misplaced; ParsePlain
// judges the rest.
bool MakePlain(absl::string_view text, char decimal_mark, std::string& plain);

// Whether `text` is a number under that decimal mark, or under either.
bool IsNumber(absl::string_view text, char decimal_mark);
inline bool IsNumber(absl::string_view text) { return IsNumber(text, '.') || IsNumber(text, ','); }

// Whether `plain` is an integer that became another when it was read as `value`.
bool IsRoundedInteger(absl::string_view plain, double value);

// Appends the shortest text that reads back as `value` in its own type.
template <typename T>
void AppendNumber(std::string& text, T value) {
  char buffer[32];
  if constexpr (std::is_same_v<T, Half>) {
    AppendNumber(text, static_cast<float>(static_cast<double>(value)));
  } else if constexpr (std::is_floating_point_v<T>) {
    const double size = std::fabs(value);
    const auto format = size == 0 || (size >= 1e-4 && size < 1e16) ? std::chars_format::fixed
                                                                   : std::chars_format::scientific;
    if (std::isnan(value)) value = std::fabs(value);
    text.append(buffer, std::to_chars(buffer, std::end(buffer), value, format).ptr - buffer);
  } else {
    text.append(buffer, std::to_chars(buffer, std::end(buffer), value).ptr - buffer);
  }
}

}  // namespace clserve::cli
