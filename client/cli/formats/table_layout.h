// Works out, from the top of a table, how it is delimited and where its data starts.
#pragma once

#include "client/cli/formats/table.h"

namespace clserve::cli {

struct TableLayout {
  char delimiter = ',';
  // From the first row of data to the end.
  absl::string_view body;
  // The cells in each row, and the line that sets that number.
  size_t width = 0;
  absl::string_view width_line;
  // One for each of `width`, or none.
  std::vector<std::string> names;
  // The cells to read, counted from 0.
  std::vector<size_t> columns;
  std::vector<std::string> notes;
};

absl::StatusOr<TableLayout> FindTableLayout(absl::string_view text, const TableOptions& options);

// Whether a cell is blank or says that it has no value, as "n/a" and "#DIV/0!" do.
bool IsMissing(absl::string_view cell);

}  // namespace clserve::cli
