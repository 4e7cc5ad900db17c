// How a table is delimited, where its data starts, what to read of it and how it writes numbers.
#pragma once

#include "client/cli/formats/table/records.h"
#include "client/cli/formats/table/table.h"

namespace clserve::cli {

// The views lie in `text`.
struct TableLayout {
  // For messages: such as "line 3" for a part of the text, and a cell's place and content.
  std::string LineOf(absl::string_view part) const;
  std::string Describe(const Record& record, size_t column) const;

  absl::string_view text;
  Dialect dialect;
  // All that follows the titles, the header and the units.
  absl::string_view body;
  // The cells in each row, and the line that sets that number.
  size_t width = 0;
  absl::string_view width_line;
  // One for each of `width`, or none.
  std::vector<std::string> names;
  // The line of units below the header, if there is one.
  std::vector<std::string> units;
  // If there are no names, the words of each comment that has one for each of `width`.
  std::vector<std::vector<std::string>> possible_names;
  // The first column holds text, so a line such as "#ff0000,1,2" may be a row and no comment.
  bool starts_with_text = false;
  // The cells to read, counted from 0.
  std::vector<size_t> columns;
  char decimal_mark = '.';
  std::vector<std::string> notes;
};

// The file as UTF-8, with no byte order mark. It may lie in `converted`.
absl::StatusOr<absl::string_view> TableText(absl::string_view file, const TableOptions& options,
                                            std::string& converted);

// The three steps, in their order. The first looks only at the top of the text.
absl::StatusOr<TableLayout> FindTableLayout(absl::string_view text, const TableOptions& options);
absl::Status ChooseColumns(const TableOptions& options, TableLayout& layout);
absl::Status FindDecimalMark(const TableOptions& options, TableLayout& layout);

// The columns, counted from 0, that `wanted` stands for, in the form of TableOptions::columns.
absl::StatusOr<std::vector<size_t>> FindColumns(const std::vector<std::string>& wanted,
                                                const TableLayout& layout, absl::string_view flag);

// False for a line of the body that is left out. Fails on one that is malformed or has two
// readings.
absl::StatusOr<bool> IsRow(const Record& record, const TableLayout& layout,
                           const TableOptions& options);
// Fails unless a row is well-formed and has a cell for each column.
absl::Status CheckCells(const Record& record, const TableLayout& layout);

// The name that a cell of a header gives its column.
std::string NameInHeader(absl::string_view cell);

// Whether pandas or R would give this name to a column of row labels.
bool NamesRowLabels(absl::string_view name);

}  // namespace clserve::cli
