#include "client/cli/formats/arguments.h"

#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace clserve::cli {
namespace {

// One for each bit of a mask.
constexpr size_t kMaxSliceEntries = 64;

std::vector<absl::string_view> SplitAndStrip(absl::string_view text, char separator) {
  std::vector<absl::string_view> parts = absl::StrSplit(text, separator);
  for (absl::string_view& part : parts) part = absl::StripAsciiWhitespace(part);
  return parts;
}

// "+5" without its sign, which std::from_chars does not take.
absl::string_view WithoutPlus(absl::string_view text) {
  return absl::StartsWith(text, "+-") ? text : absl::StripPrefix(text, "+");
}

// Empty for a bound that is left out. Python clamps bounds of any size, so this saturates.
absl::StatusOr<std::optional<int64_t>> ParseBound(absl::string_view text) {
  if (text.empty() || text == "None") return std::nullopt;
  const absl::string_view digits = WithoutPlus(text);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (end != digits.end() || digits.empty()) return Invalid(Quoted(text), " is not an integer");
  if (error == std::errc::result_out_of_range) return digits[0] == '-' ? INT64_MIN : INT64_MAX;
  return value;
}

absl::Status AddSliceEntry(absl::string_view entry, SliceOptions& slice) {
  const uint64_t bit = uint64_t{1} << slice.begin.size();
  std::optional<int64_t> bounds[3];
  if (entry == "..." || entry == "\u2026") {
    if (slice.ellipsis_mask != 0) return Invalid("there can be only one '...'");
    slice.ellipsis_mask = bit;
  } else if (entry == "None" || entry == "newaxis" || entry == "np.newaxis") {
    slice.new_axis_mask |= bit;
  } else {
    const std::vector<absl::string_view> parts = SplitAndStrip(entry, ':');
    if (entry.empty()) return Invalid("it is empty");
    if (parts.size() > 3) return Invalid(Quoted(entry), " has more than two colons");
    for (size_t i = 0; i < parts.size(); ++i) {
      ASSIGN_OR_RETURN(bounds[i], ParseBound(parts[i]));
    }
    if (bounds[2] == 0) return Invalid("its step is 0");
    if (parts.size() == 1) slice.shrink_axis_mask |= bit;
    if (!bounds[0]) slice.begin_mask |= bit;
    if (!bounds[1]) slice.end_mask |= bit;
  }
  slice.begin.push_back(bounds[0].value_or(0));
  slice.end.push_back(bounds[1].value_or(0));
  slice.strides.push_back(bounds[2].value_or(1));
  return absl::OkStatus();
}

absl::StatusOr<ExactNumber> ParseEdge(absl::string_view text) {
  if (int64_t value = 0; ParsePlain(WithoutPlus(text), value) == NumberFault::kNone) return value;
  if (uint64_t value = 0; ParsePlain(WithoutPlus(text), value) == NumberFault::kNone) return value;
  return ParseFraction(text);
}

}  // namespace

absl::StatusOr<SliceOptions> ParseSlice(absl::string_view text) {
  absl::string_view inner = absl::StripAsciiWhitespace(text);
  if (inner.size() > 1 && inner.front() == '[' && inner.back() == ']') {
    inner = inner.substr(1, inner.size() - 2);
  }
  std::vector<absl::string_view> entries = SplitAndStrip(inner, ',');
  if (entries.size() > 1 && entries.back().empty()) entries.pop_back();
  if (entries.size() > kMaxSliceEntries) {
    return Invalid("the slice has ", entries.size(), " entries; at most ", kMaxSliceEntries,
                   " are accepted");
  }
  SliceOptions slice;
  for (const absl::string_view entry : entries) {
    if (const absl::Status status = AddSliceEntry(entry, slice); !status.ok()) {
      return Invalid(Quoted(text), ", entry ", slice.begin.size() + 1, ": ", status.message(),
                     "; write it as in NumPy, such as '1:, ::-1, ..., 0'");
    }
  }
  return slice;
}

absl::StatusOr<std::vector<double>> ParseFractions(absl::string_view text) {
  std::vector<double> numbers;
  for (const absl::string_view part : SplitAndStrip(text, ',')) {
    ASSIGN_OR_RETURN(numbers.emplace_back(), ParseFraction(part));
  }
  return numbers;
}

absl::StatusOr<double> ParseFraction(absl::string_view text) {
  const std::vector<absl::string_view> parts = SplitAndStrip(text, '/');
  double terms[2] = {0, 1};
  bool is_valid = parts.size() <= 2;
  for (size_t i = 0; is_valid && i < parts.size(); ++i) {
    is_valid = ParsePlain(WithoutPlus(parts[i]), terms[i]) == NumberFault::kNone;
    if (is_valid && IsRoundedInteger(WithoutPlus(parts[i]), terms[i])) {
      return Invalid(Quoted(parts[i]),
                     " does not fit float64 exactly; write it with an exponent to round it");
    }
  }
  if (is_valid && terms[1] != 0) return terms[0] / terms[1];
  return Invalid(Quoted(text), " is not a number or a fraction, such as 0.5 or 1/255");
}

absl::StatusOr<std::vector<ExactNumber>> ParseEdges(const std::string& text) {
  std::vector<ExactNumber> edges;
  for (const absl::string_view part : SplitAndStrip(text, ',')) {
    ASSIGN_OR_RETURN(edges.emplace_back(), ParseEdge(part));
  }
  return edges;
}

absl::StatusOr<RealBins> ParseRange(absl::string_view text) {
  const std::vector<absl::string_view> parts = SplitAndStrip(text, ':');
  if (parts.size() != 2) return Invalid(Quoted(text), " is not LOW:HIGH, such as 0:1 or 0: or :");
  RealBins bins;
  if (!parts[0].empty()) {
    ASSIGN_OR_RETURN(bins.low, ParseEdge(parts[0]));
  }
  if (!parts[1].empty()) {
    ASSIGN_OR_RETURN(bins.high, ParseEdge(parts[1]));
  }
  return bins;
}

absl::StatusOr<IntegerBins> ParseIntegerBins(const std::string& text) {
  ASSIGN_OR_RETURN(const std::vector<int64_t> parts, ParseNumbers<int64_t>(text));
  if (parts.size() != 3) return Invalid(Quoted(text), " is not COUNT,OFFSET,RANGE");
  return IntegerBins{parts[0], parts[1], parts[2]};
}

absl::StatusOr<std::chrono::duration<double>> ParseTimeout(const std::string& text) {
  ASSIGN_OR_RETURN(const double seconds, ParseNumber<double>(absl::StripSuffix(text, "s")));
  if (!(seconds > 0)) return Invalid(Quoted(text), " is not above 0");
  return std::chrono::duration<double>(seconds);
}

absl::StatusOr<std::vector<std::string>> ParseColumns(const std::string& text) {
  return std::vector<std::string>(absl::StrSplit(text, ','));
}

absl::StatusOr<char> ParseDelimiter(const std::string& text) {
  if (text == "tab" || text == "\\t") return '\t';
  if (text == "space") return ' ';
  if (text.size() == 1 && text.find_first_of("\"\r\n") != 0) return text[0];
  return Invalid(Quoted(text), " is not one character, tab or space");
}

absl::StatusOr<char> ParseDecimalMark(const std::string& text) {
  if (text == "." || text == ",") return text[0];
  return Invalid(Quoted(text), " is not . or ,");
}

absl::StatusOr<std::string> ParseMissing(const std::string& text) {
  RETURN_IF_ERROR(ParseNumber<double>(text).status());
  return text;
}

}  // namespace clserve::cli
