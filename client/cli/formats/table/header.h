// Which lines of a table may name its columns.
#pragma once

#include "client/cli/formats/table/dialect.h"

namespace clserve::cli {

bool IsInteger(absl::string_view cell);

// Whether a line has no value, not even a mistyped or missing one such as "(3)" or "n/a".
bool IsWords(const Record& line);

bool RepeatsNoCell(const Record& line);

// Whether the numbers of the first row may be names: the column numbers that pandas writes, years
// above other numbers, or integers above only fractions. A leading zero on the first of them, as in
// "00,1,2", marks them as data.
bool MayBeNumberedHeader(Lines rows);

// A comment with a word for each column. It may be a header, as NumPy writes one, or a remark.
struct NamingComment {
  absl::string_view text;
  std::vector<std::string> names;
  // It is no remark, as it is delimited like the rows, "# x,y", or starts with "Columns:".
  bool is_header = false;
};

// Those among the lines of `top`.
std::vector<NamingComment> FindNamingComments(absl::string_view top, Dialect dialect, size_t width);

// Whether `text` has all of `names` as words, but first has them in another order.
bool MentionsOutOfOrder(absl::string_view text, const std::vector<std::string>& names);

}  // namespace clserve::cli
