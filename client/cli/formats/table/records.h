// Cuts delimited text into records and cells. Lines end in LF, CRLF or CR.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/string_view.h"

namespace clserve::cli {

struct Dialect {
  // A space stands for any run of spaces.
  char delimiter = ',';
  bool has_comments = true;
  // An empty line has one blank cell. Otherwise it is passed over.
  bool empty_lines_are_records = false;
  // A quoted cell keeps its quotes, and the spaces within them.
  bool keeps_quotes = false;
};

// A line, or several if a quoted cell spans them. The views lie in the file's text.
struct Record {
  // How many cells there are up to the last that is not blank.
  size_t FilledWidth() const;

  // Without the line end.
  absl::string_view text;
  // Without surrounding spaces and quotes. A quote inside quotes is still doubled.
  std::vector<absl::string_view> cells;
  // The line starts with '#', which is not part of its cells.
  bool is_comment = false;
  // A quote is misplaced or never closed. The only cell is the whole line.
  bool is_broken = false;
};

// Moves the next record from `text` to `record`. False at the end.
bool TakeRecord(absl::string_view& text, Dialect dialect, Record& record);

// Removes the first line of `text` with its end, and returns it without.
absl::string_view TakeLine(absl::string_view& text);

// Whether a cell is blank or says that it has no value, as "n/a" and "#DIV/0!" do.
bool IsMissing(absl::string_view cell);

// As absl::StripAsciiWhitespace, but several times as fast for a cell that has none, as most do.
inline absl::string_view Trimmed(absl::string_view cell) {
  const bool is_trim =
      !cell.empty() && !absl::ascii_isspace(cell.front()) && !absl::ascii_isspace(cell.back());
  return is_trim ? cell : absl::StripAsciiWhitespace(cell);
}

size_t CountLineEnds(absl::string_view text);

}  // namespace clserve::cli
