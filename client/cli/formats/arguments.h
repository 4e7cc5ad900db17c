// The small languages of the command line.
#pragma once

#include <chrono>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/cli/formats/numbers.h"
#include "client/program/text.h"
#include "common/array_options.h"
#include "common/status_macros.h"

namespace clserve::cli {

// NumPy's basic indexing, such as "1:, ::-1, ..., None, 0", with or without its brackets.
absl::StatusOr<SliceOptions> ParseSlice(absl::string_view text);

// A number or a fraction, such as "0.5" or "1/255". An integer that a double would round is
// refused.
absl::StatusOr<double> ParseFraction(absl::string_view text);
// Those, separated by commas.
absl::StatusOr<std::vector<double>> ParseFractions(absl::string_view text);

// "A,B,...". As in a range, each is a 64-bit integer, which is kept exact, or a number or fraction.
absl::StatusOr<std::vector<ExactNumber>> ParseEdges(const std::string& text);

// "LOW:HIGH" as the bounds of real bins. Either may be left out.
absl::StatusOr<RealBins> ParseRange(absl::string_view text);

// "COUNT,OFFSET,RANGE".
absl::StatusOr<IntegerBins> ParseIntegerBins(const std::string& text);
absl::StatusOr<std::chrono::duration<double>> ParseTimeout(const std::string& text);

// The fields of TableOptions.
absl::StatusOr<std::vector<std::string>> ParseColumns(const std::string& text);
absl::StatusOr<char> ParseDelimiter(const std::string& text);
absl::StatusOr<char> ParseDecimalMark(const std::string& text);
absl::StatusOr<std::string> ParseMissing(const std::string& text);

// In decimal, unlike CLI11, which would read 010 as 8.
template <typename T>
absl::StatusOr<T> ParseNumber(absl::string_view text) {
  T value = 0;
  if (ParsePlain(absl::StripAsciiWhitespace(text), value) == NumberFault::kNone) return value;
  if (std::is_floating_point_v<T>) return Invalid(Quoted(text), " is not a number");
  return Invalid(Quoted(text), " is not an integer from ", std::numeric_limits<T>::min(), " to ",
                 std::numeric_limits<T>::max());
}

template <typename T>
absl::StatusOr<std::vector<T>> ParseNumbers(const std::string& text) {
  std::vector<T> values;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    ASSIGN_OR_RETURN(values.emplace_back(), ParseNumber<T>(part));
  }
  return values;
}

}  // namespace clserve::cli
