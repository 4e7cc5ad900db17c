#pragma once

#include "client/cli/formats/array.h"

namespace clserve::cli {

// The names of a table's columns as the server takes them: in UTF-8, and all different. As in
// pandas, a blank name becomes "Unnamed: 2" and a second "x" becomes "x.1". None without a header.
std::vector<std::string> ColumnNames(const Array& array);

// Two tables that have the same words in other orders show that those are names, even if they stand
// in a comment. Returns them in the order of `a`. Empty if there are none, or both have a header.
std::vector<std::string> NamesMovedInComments(const Array& a, const Array& b);

}  // namespace clserve::cli
