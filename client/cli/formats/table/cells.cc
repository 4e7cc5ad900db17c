#include "client/cli/formats/table/cells.h"

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "client/cli/formats/numbers.h"

namespace clserve::cli {
namespace {

// In the order of SeriesType.
constexpr absl::string_view kTypeWords[] = {"int64", "float64", "bool", "string", "string_list"};

// Whether a spreadsheet would run the text as a formula, unless an apostrophe guards it. Text that
// is a formula after its own apostrophes gets one more, so that a reader can always remove one.
bool NeedsFormulaGuard(absl::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of('\''), text.size()));
  if (absl::StartsWith(text, "\t") || absl::StartsWith(text, "\r")) return true;
  text = absl::StripLeadingAsciiWhitespace(text);
  return !text.empty() && absl::StrContains("=+-@", text[0]);
}

void AppendText(std::string& text, const Cell& cell) {
  std::visit(
      [&]<typename T>(const T& value) {
        if constexpr (std::is_same_v<T, bool>) {
          text += value ? "true" : "false";
        } else if constexpr (std::is_arithmetic_v<T>) {
          AppendNumber(text, value);
        } else if constexpr (std::is_same_v<T, std::string>) {
          text += value;
        } else if constexpr (!std::is_same_v<T, std::monostate>) {
          text += nlohmann::json(value).dump();
        }
      },
      cell);
}

}  // namespace

absl::string_view TypeWord(SeriesType type) { return kTypeWords[static_cast<int>(type) - 1]; }

std::optional<SeriesType> TypeOfWord(absl::string_view word) {
  const auto* found = std::ranges::find(kTypeWords, word);
  if (found == std::end(kTypeWords)) return std::nullopt;
  return static_cast<SeriesType>(found - kTypeWords + 1);
}

std::string CellText(const Cell& cell) {
  std::string text;
  AppendText(text, cell);
  return text;
}

void AppendQuoted(std::string& line, absl::string_view text) {
  line += '"';
  if (NeedsFormulaGuard(text)) line += '\'';
  for (size_t quote = text.find('"'); quote != text.npos; quote = text.find('"')) {
    line.append(text.data(), quote + 1) += '"';
    text.remove_prefix(quote + 1);
  }
  line.append(text.data(), text.size()) += '"';
}

void AppendCell(std::string& line, const Cell& cell) {
  if (cell.index() >= static_cast<size_t>(SeriesType::kString)) {
    AppendQuoted(line, CellText(cell));
  } else {
    AppendText(line, cell);
  }
}

void AppendCell(std::string& line, const Series& series, int64_t row) {
  if (series.type == SeriesType::kString && series.Has(row)) {
    AppendQuoted(line, series.StringAt(row));
  } else {
    AppendCell(line, series.At(row));
  }
}

absl::string_view WithoutFormulaGuard(absl::string_view text) {
  return absl::StartsWith(text, "'") && NeedsFormulaGuard(text) ? text.substr(1) : text;
}

std::string TextOfCell(absl::string_view written) {
  if (!absl::StartsWith(written, "\"")) return std::string(WithoutFormulaGuard(written));
  const absl::string_view inner = WithoutFormulaGuard(written.substr(1, written.size() - 2));
  if (!absl::StrContains(inner, '"')) return std::string(inner);
  return absl::StrReplaceAll(inner, {{R"("")", "\""}});
}

}  // namespace clserve::cli
