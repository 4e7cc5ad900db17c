// Ids and attributes as the cells of a table. What is written here reads back as it was.
#pragma once

#include <optional>
#include <string>

#include "common/series.h"

namespace clserve::cli {

// As flags and JSON spell it, such as "string_list".
absl::string_view TypeWord(SeriesType type);
std::optional<SeriesType> TypeOfWord(absl::string_view word);

// A string as it is, a list as JSON, and nothing for no value.
std::string CellText(const Cell& cell);

// Appends `text` in quotes, and after an apostrophe if a spreadsheet would run it as a formula.
void AppendQuoted(std::string& line, absl::string_view text);
// Appends a cell. Strings and lists are quoted, so that only a missing value is blank.
void AppendCell(std::string& line, const Cell& cell);
// The same for a row of a series, whose string it need not copy first.
void AppendCell(std::string& line, const Series& series, int64_t row);

// Takes off the apostrophe that AppendQuoted may have added.
absl::string_view WithoutFormulaGuard(absl::string_view text);
// The text of a cell that still has any quotes that it was written with.
std::string TextOfCell(absl::string_view written);

}  // namespace clserve::cli
