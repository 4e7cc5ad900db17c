#pragma once

#include "client/cli/formats/array.h"

namespace clserve::cli {

// The names of a table's columns as the server takes them: in UTF-8, and all different. As in
// pandas, a blank name becomes "Unnamed: 2" and a second "x" becomes "x.1". None without a header.
std::vector<std::string> ColumnNames(const Array& array);

// A comment above a table may or may not name its columns. But if two tables have the same words in
// different orders, those are surely names. Returns them in the order of `a`. The result is empty
// if there are no such words, or if both tables have a header.
std::vector<std::string> NamesMovedInComments(const Array& a, const Array& b);

}  // namespace clserve::cli
