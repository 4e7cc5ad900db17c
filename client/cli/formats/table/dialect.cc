#include "client/cli/formats/table/dialect.h"

#include <atomic>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "client/cli/formats/numbers.h"
#include "common/parallel.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

bool ContainsByte(absl::string_view text, char byte) {
  std::atomic<bool> found = false;
  ForEachRun(text.size(), text.size(), [&](size_t begin, size_t end) {
    if (absl::StrContains(text.substr(begin, end - begin), byte)) found = true;
  });
  return found;
}

// Where commas delimit, a number can have one only between quotes.
bool MayHaveNumberWithComma(absl::string_view body, char delimiter) {
  if (delimiter != ',') return ContainsByte(body, ',');
  if (!ContainsByte(body, '"')) return false;
  for (const absl::string_view part : absl::StrSplit(body, '"')) {
    if (!absl::StrContains(part, ',') || absl::StrContains(part, '\n')) continue;
    if (IsNumber(absl::StripAsciiWhitespace(part))) return true;
  }
  return false;
}

}  // namespace

std::vector<Record> Sample(absl::string_view text, Dialect dialect) {
  std::vector<Record> lines;
  size_t bytes = 0;
  for (Record line; (lines.size() < 6 || (lines.size() < 200 && bytes < 256 * kKiB)) &&
                    TakeRecord(text, dialect, line);) {
    if (line.is_comment || line.FilledWidth() == 0) continue;
    lines.push_back(line);
    bytes += line.text.size();
  }
  return lines;
}

Dialect FindDialect(absl::string_view text, const TableOptions& options) {
  const bool has_comments = options.comments.value_or(true);
  if (options.delimiter) return {*options.delimiter, has_comments};
  std::pair<size_t, char> best = {0, '\t'};
  for (const char delimiter : {'\t', ';', ',', '|', ' '}) {
    const std::vector<Record> lines = Sample(text, {delimiter, has_comments});
    size_t score = 0;
    for (const Record& line : LowerHalf(lines)) {
      if (line.cells.size() < 2) continue;
      if (options.decimal_mark == delimiter && !absl::StrContains(line.text, '"')) continue;
      score += delimiter != ' ' || lines.size() == 1 ? 1 : 0;
      for (const absl::string_view cell : line.cells) score += IsNumber(cell) ? cell.size() : 0;
    }
    if (score > best.first) best = {score, delimiter};
  }
  return {best.second, has_comments};
}

// The first number that can be read in only one way, such as 0,5 or 1,234.5, decides for the table.
absl::Status FindDecimalMark(const TableOptions& options, TableLayout& layout) {
  layout.decimal_mark = options.decimal_mark.value_or('.');
  if (options.decimal_mark) return {};
  const char delimiter = layout.dialect.delimiter;
  const bool has_commas = MayHaveNumberWithComma(layout.body, delimiter);
  // Spreadsheets that write 1.234 for a thousand do not delimit with commas or spaces.
  const bool points_in_doubt = delimiter == ';' || (delimiter == '\t' && layout.width > 1);
  if (!has_commas && !(points_in_doubt && ContainsByte(layout.body, '.'))) return {};

  std::string doubtful;
  absl::string_view rest = layout.body;
  for (Record record; TakeRecord(rest, layout.dialect, record);) {
    for (const size_t column : layout.columns) {
      if (record.is_comment || column >= record.cells.size()) continue;
      const absl::string_view cell = record.cells[column];
      const bool has_comma = absl::StrContains(cell, ',');
      if (!has_comma && !absl::StrContains(cell, '.')) continue;
      const bool with_point = IsNumber(cell, '.');
      if (with_point != IsNumber(cell, ',')) {
        layout.decimal_mark = with_point ? '.' : ',';
        return {};
      }
      if (with_point && doubtful.empty() && (has_comma || points_in_doubt)) {
        doubtful = layout.Describe(record, column);
      }
    }
  }
  if (doubtful.empty()) return {};
  return Invalid(doubtful,
                 " is ambiguous: its mark may separate decimals or thousands; pass --decimal , or "
                 "--decimal . to name the decimal mark");
}

}  // namespace clserve::cli
