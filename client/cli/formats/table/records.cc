#include "client/cli/formats/table/records.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace clserve::cli {
namespace {

bool IsLineEnd(char c) { return c == '\n' || c == '\r'; }

void SkipPadding(absl::string_view& text, char delimiter) {
  while (!text.empty() && (text[0] == ' ' || (text[0] == '\t' && delimiter != '\t'))) {
    text.remove_prefix(1);
  }
}

// Removes and returns the text up to the next delimiter or line end.
absl::string_view TakeUnquoted(absl::string_view& text, char delimiter) {
  size_t size = 0;
  while (size < text.size() && text[size] != delimiter && !IsLineEnd(text[size])) ++size;
  const absl::string_view cell = text.substr(0, size);
  text.remove_prefix(size);
  return cell;
}

// Moves cells from `text` up to the end of a line. False if a quote is misplaced or never closed.
bool TakeCells(absl::string_view& text, Dialect dialect, std::vector<absl::string_view>& cells) {
  const char delimiter = dialect.delimiter;
  while (true) {
    SkipPadding(text, delimiter);
    const bool at_line_end = text.empty() || IsLineEnd(text[0]);
    if (at_line_end && (delimiter == ' ' || cells.empty())) return true;
    if (!at_line_end && text[0] == '"') {
      size_t end = text.find('"', 1);
      while (end != text.npos && text.substr(end, 2) == R"("")") end = text.find('"', end + 2);
      if (end == text.npos) return false;
      cells.push_back(dialect.keeps_quotes ? text.substr(0, end + 1)
                                           : Trimmed(text.substr(1, end - 1)));
      text.remove_prefix(end + 1);
      if (!absl::StripAsciiWhitespace(TakeUnquoted(text, delimiter)).empty()) return false;
    } else {
      const absl::string_view cell = TakeUnquoted(text, delimiter);
      const bool is_padded = !cell.empty() && absl::ascii_isspace(cell.back());
      cells.push_back(is_padded ? absl::StripTrailingAsciiWhitespace(cell) : cell);
    }
    if (text.empty() || text[0] != delimiter) return true;
    text.remove_prefix(1);
  }
}

// Removes the '#' of a comment, and says whether there was one. "#N/A" starts a row.
bool TakeCommentMark(absl::string_view& text, char delimiter) {
  SkipPadding(text, delimiter);
  if (text.empty() || text[0] != '#') return false;
  absl::string_view line = text;
  if (IsMissing(absl::StripTrailingAsciiWhitespace(TakeUnquoted(line, delimiter)))) return false;
  while (absl::ConsumePrefix(&text, "#")) continue;
  return true;
}

}  // namespace

size_t Record::FilledWidth() const {
  size_t width = cells.size();
  while (width > 0 && cells[width - 1].empty()) --width;
  return width;
}

bool TakeRecord(absl::string_view& text, Dialect dialect, Record& record) {
  record.cells.clear();
  while (record.cells.empty() && !text.empty()) {
    const char* const start = text.data();
    record.is_comment = dialect.has_comments && TakeCommentMark(text, dialect.delimiter);
    // A quote in a comment does not reach the next line.
    absl::string_view rest = text;
    if (record.is_comment) rest = TakeLine(rest);
    record.is_broken = !TakeCells(rest, dialect, record.cells);
    if (!record.is_broken) text.remove_prefix(rest.data() - text.data());
    record.text = absl::string_view(start, TakeLine(text).end() - start);
    if (record.is_broken) record.cells = {record.text};
    if (record.cells.empty() && dialect.empty_lines_are_records)
      record.cells.emplace_back(start, 0);
  }
  return !record.cells.empty();
}

absl::string_view TakeLine(absl::string_view& text) {
  const absl::string_view line = TakeUnquoted(text, '\n');
  // On Windows, Python's csv module ends lines with "\r\r\n" unless it is told otherwise.
  if (absl::ConsumePrefix(&text, "\r\r\n")) return line;
  absl::ConsumePrefix(&text, "\r");
  absl::ConsumePrefix(&text, "\n");
  return line;
}

bool IsMissing(absl::string_view cell) {
  if (!cell.empty() && absl::ascii_isdigit(cell.back())) return false;
  for (const absl::string_view word :
       {"", "?", "n/a", "#n/a", "#nv", "null", "none", "<na>", "\\N"}) {
    if (absl::EqualsIgnoreCase(cell, word)) return true;
  }
  const bool is_spreadsheet_error =
      cell.front() == '#' && (cell.back() == '!' || cell.back() == '?') &&
      !absl::StartsWith(cell, "# ") && absl::c_none_of(cell, absl::ascii_islower);
  // "Na" is sodium.
  return cell == "NA" || is_spreadsheet_error;
}

size_t CountLineEnds(absl::string_view text) {
  size_t count = 0;
  for (const char end : {'\n', '\r'}) {
    for (size_t at = text.find(end); at != absl::string_view::npos; at = text.find(end, at + 1)) {
      if (end == '\n' || at + 1 == text.size() || text[at + 1] != '\n') ++count;
    }
  }
  return count;
}

}  // namespace clserve::cli
