#include "client/cli/formats/numbers.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace clserve::cli {
namespace {

constexpr absl::string_view kTypographicMinus = "\u2212";

// Moves the digits at the start of `text` to `plain`, and says how many there were.
size_t MoveDigits(absl::string_view& text, std::string& plain) {
  size_t count = 0;
  while (count < text.size() && absl::ascii_isdigit(text[count])) plain += text[count++];
  text.remove_prefix(count);
  return count;
}

// The thousands separator at the start of `text`, or nothing.
absl::string_view LeadingSeparator(absl::string_view text, char decimal_mark) {
  for (const absl::string_view separator :
       {decimal_mark == '.' ? "," : ".", " ", "'", "\u00a0", "\u202f", "\u2019"}) {
    if (absl::StartsWith(text, separator)) return separator;
  }
  return "";
}

}  // namespace

bool MakePlain(absl::string_view text, char decimal_mark, std::string& plain) {
  plain.clear();
  if (absl::ConsumePrefix(&text, "-") || absl::ConsumePrefix(&text, kTypographicMinus)) {
    plain += '-';
  } else if (absl::ConsumePrefix(&text, "+") && absl::StartsWith(text, "-")) {
    return false;
  }
  const bool leading_zero = absl::StartsWith(text, "0");
  const size_t first_group = MoveDigits(text, plain);
  if (!text.empty() && text.front() != decimal_mark) {
    const absl::string_view separator = LeadingSeparator(text, decimal_mark);
    while (!separator.empty() && absl::ConsumePrefix(&text, separator)) {
      if (leading_zero || first_group < 1 || first_group > 3) return false;
      if (MoveDigits(text, plain) != 3) return false;
    }
  }
  const bool has_mark = !text.empty() && text.front() == decimal_mark;
  if (has_mark) {
    plain += '.';
    text.remove_prefix(1);
  }
  plain.append(text.data(), text.size());
  // Fortran's exponent has a letter, and then at most a sign and three digits.
  for (size_t back = 2; has_mark && back <= std::min<size_t>(text.size(), 5); ++back) {
    if (absl::ascii_tolower(plain[plain.size() - back]) == 'd') plain[plain.size() - back] = 'e';
  }
  return !absl::StrContains(text, '.');
}

bool IsNumber(absl::string_view text, char decimal_mark) {
  double value = 0;
  if (decimal_mark == '.' && ParsePlain(text, value) != NumberFault::kNotANumber) return true;
  // This quickly rules out most ids. The numbers that start with a letter, such as "nan", have no
  // digit at their end.
  if (!text.empty() && absl::ascii_isalpha(text[0]) && absl::ascii_isdigit(text.back()))
    return false;
  std::string plain;
  return MakePlain(text, decimal_mark, plain) &&
         ParsePlain(plain, value) != NumberFault::kNotANumber;
}

bool IsRoundedInteger(absl::string_view plain, double value) {
  if (!(std::fabs(value) >= 0x1p53)) return false;
  plain = WithoutZeroFraction(plain);
  if (plain.find_first_not_of("-0123456789") != absl::string_view::npos) return false;
  return plain.substr(plain.find_first_not_of("-0")) != absl::StrFormat("%.0f", std::fabs(value));
}

}  // namespace clserve::cli
